"""The evaluate stage: measure an encoder on labelled images."""
