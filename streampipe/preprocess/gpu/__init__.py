"""Making tensors on an NVIDIA card."""
