"""Files on disk: writing them whole, packs, and the cache's folder."""
