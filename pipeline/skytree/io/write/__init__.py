"""Check images and files for other tools, written whole or not at all."""
