"""Threads, queues and budgets. Nothing here knows about pixels, and nothing elsewhere starts a thread."""
