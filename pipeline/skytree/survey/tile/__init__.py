"""One tile's work, from its pixels to its folder. This runs on the workers."""
