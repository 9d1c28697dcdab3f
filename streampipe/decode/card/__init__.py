"""Decoding on NVIDIA's engines (NVDEC), with frames that stay on the card."""
