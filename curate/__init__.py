"""Find the pool images that help a small, lopsided image set most."""
