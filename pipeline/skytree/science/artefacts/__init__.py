"""What the detector and the optics add to the sky: found once for a tile, and taken out."""
