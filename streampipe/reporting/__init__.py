"""Measurements, the report, and its views."""
