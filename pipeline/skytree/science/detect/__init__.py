"""Significance images, their thresholds, and the peaks of their trees."""
