"""Boxes around objects, as annotation tools and detectors write them."""
