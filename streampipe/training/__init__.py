"""Single pictures, datasets and packs, for training."""
