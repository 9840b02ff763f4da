"""The compare stage: set strategies against each other."""
