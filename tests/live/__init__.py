"""`make live`: checks what the Hetzner simulator assumes against the API itself."""
