"""The `curate` command: parse, call a stage, print."""
