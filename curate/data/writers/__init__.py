"""The formats that picks are exported in."""
