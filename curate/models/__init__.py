"""Encoders, heads, device and precision."""
