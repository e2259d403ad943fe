"""What a catalog misses and mistakes, from sources of known flux added to its images."""
