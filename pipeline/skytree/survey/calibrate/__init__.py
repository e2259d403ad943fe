"""Fitting each image's WCS and zero point to reference stars, or to other images."""
