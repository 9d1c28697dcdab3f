"""Telling, from a small luma plane, whether anything has moved."""
