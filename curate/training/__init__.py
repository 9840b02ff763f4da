"""One training loop, one file a method, and the probes."""
