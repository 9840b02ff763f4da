"""K-center and the selection strategies, as functions of arrays."""
