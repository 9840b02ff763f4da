"""What several methods share, and what is too long to stand in one method's file."""
