"""Sources in spectral cubes."""
