"""Preprocessing and decoding on a GPU. Nothing here is imported unless ``device`` names one."""
