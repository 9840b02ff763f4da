"""What the stages do differently for each value of `encoder.samples`. `common/medium.py` describes it."""
