"""Texts as samples: the lines of a file, or one column of JSON Lines or Parquet. A sample's `image` is its UTF-8."""
