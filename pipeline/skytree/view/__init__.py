"""Looking at results: their images, plots of one line each, the report and the explorer."""
