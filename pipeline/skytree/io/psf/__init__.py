"""The files of a given PSF."""
