"""A FITS file's HDUs, headers and stored pixels."""
