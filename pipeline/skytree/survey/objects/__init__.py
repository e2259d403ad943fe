"""From the tiles' rows to one row for each object on the sky, and its light curve."""
