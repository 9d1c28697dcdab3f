"""Sources that end and lose no frame: read in order, and decoded ahead on several threads."""
