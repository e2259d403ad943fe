"""Each column and flag, declared once with its unit and meaning."""
