"""Sky and noise maps, saturation, and pixels made ready for detection."""
