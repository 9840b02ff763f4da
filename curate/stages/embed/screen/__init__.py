"""The screen: a small encoder sees every pool image, and the main one only those that may matter.

`docs/screen.md` describes it. `scoring/screen.py` has the numbers.
"""
