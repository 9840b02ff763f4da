"""The embed stage: every image once through the encoder."""
