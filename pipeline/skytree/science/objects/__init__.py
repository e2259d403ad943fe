"""What the detected sources are."""
