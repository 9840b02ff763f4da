"""Finding copies and junk, as functions of arrays."""
