# Many exposures of one field, to light curves. Add exposures and run it again: only the new ones
# are extracted, and every object keeps its object_id.
tiles:
  - night*/*.fits

calibration:
  reference: gaia.csv       # ra, dec, and optionally pmra, pmdec, ref_epoch and mag
  align: true               # an exposure that the reference fails is tied to one that it fixed

output:
  directory: results
  light_curves: true
  check_images: none        # a segmentation map for each exposure adds up
