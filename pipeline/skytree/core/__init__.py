"""Windows, pixels and errors: what every other layer shares."""
