"""What load balancers should target, and when to ask HCCM to look again. No I/O."""
