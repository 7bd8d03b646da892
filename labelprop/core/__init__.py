"""Values and decisions: frozen dataclasses and pure functions, with no I/O."""
