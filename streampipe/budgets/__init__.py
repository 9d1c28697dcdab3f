"""Counting frames, timing stages, and acting on latency budgets."""
