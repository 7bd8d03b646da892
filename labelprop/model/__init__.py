"""The values that everything else works on, and how they are spelled. No I/O."""
