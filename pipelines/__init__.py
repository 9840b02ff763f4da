"""The recipes that ship with curate, as TOML files."""
