"""Tiles, chunks, Dask, resuming and merging. The only code that knows Dask."""
