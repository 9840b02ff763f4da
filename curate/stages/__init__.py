"""The stages of a run. Each reads the run folder, calls the numeric core and writes its results."""
