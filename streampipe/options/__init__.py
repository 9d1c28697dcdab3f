"""Every option, defined and checked once."""
