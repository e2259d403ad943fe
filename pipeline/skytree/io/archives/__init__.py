"""Observatories' conventions for keywords, masks and extensions."""
