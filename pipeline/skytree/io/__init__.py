"""FITS in; catalogs and check images out. The only code that opens these files."""
