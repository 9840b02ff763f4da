"""Videos as a source of images. Only `decoder.py` imports PyAV, which is an extra."""
