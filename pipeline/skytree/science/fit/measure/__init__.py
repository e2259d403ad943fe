"""Fluxes, positions and shapes of fitted sources."""
