"""Models of the sources, fitted and subtracted in turn."""
