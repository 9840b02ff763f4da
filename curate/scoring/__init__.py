"""Tailness, proximity and the filters, as functions of arrays."""
