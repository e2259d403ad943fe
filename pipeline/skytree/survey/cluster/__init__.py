"""Where tasks run, and in what order. The only code that knows Dask."""
