"""Live sources: they never wait for the caller, and their newest frames win."""
