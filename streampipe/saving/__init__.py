"""Drawing and writing, in the background."""
