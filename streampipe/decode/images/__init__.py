"""Image files. They come out as Pillow shows them, but keep 16 bits where they have them."""
