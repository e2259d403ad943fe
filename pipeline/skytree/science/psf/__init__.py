"""A tile's stars, and the PSF that they give."""
