"""Functions of earlier releases whose arguments have changed. Only `labelprop.moved` leads here."""
