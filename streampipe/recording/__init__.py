"""Event clips, copied from a source's own packets."""
