"""The classifier: what it learns from, and using it once the retrain stage has written it."""
