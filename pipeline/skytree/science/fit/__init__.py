"""Models of the sources: drawn, fitted in waves, and measured."""
