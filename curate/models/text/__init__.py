"""Models of language. They need the extra `text`, and only this folder and `text_image.py` import transformers."""
