"""Reading images and tables as users have them, and writing shards."""
