"""Files, cameras, images, packs and pushed arrays: all become pictures in an inlet."""
