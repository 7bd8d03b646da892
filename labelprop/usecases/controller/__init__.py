"""`run`: it only decides when the engine reads, plans and writes."""
