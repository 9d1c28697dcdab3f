"""Threads, channels, events and the clock. Nothing here knows about pixels."""
