"""`run`. It only decides when a pass is made, and lets joins and repairs skip the wait. Start with `loop`."""
