"""The first step of the score stage: drop copies and junk from the pool."""
