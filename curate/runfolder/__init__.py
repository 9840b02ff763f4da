"""The run folder: its record, its paths, and the files that several stages read."""
