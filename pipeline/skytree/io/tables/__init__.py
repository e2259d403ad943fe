"""Tables in and out: catalogs, a tile's rows, and the user's positions."""
