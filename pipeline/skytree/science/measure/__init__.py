"""Positions, fluxes and sizes from the pixels, with the neighbours masked and nothing fitted."""
