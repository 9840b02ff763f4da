"""`curate review`: the report served on loopback, where picks are labelled on the spot."""
