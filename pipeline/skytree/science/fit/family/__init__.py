"""Which fitted sources are parts of others."""
