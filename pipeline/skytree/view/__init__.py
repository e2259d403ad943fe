"""Looking at a finished run: its images, plots of one line each, and the HTML report.

A `chart` is a plot as plain numbers. `plots` draws it with Matplotlib and `svg` without, so that
the report shows the same plots and a run need not wait for Matplotlib to load.
"""
