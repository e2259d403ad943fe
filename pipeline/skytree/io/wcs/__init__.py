"""World coordinates: celestial and spectral."""
