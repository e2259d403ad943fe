# A globular cluster or the Galactic bulge. Use flux_psf, and cut on blendedness.
tiles:
  - data/*.fits

detection:
  # Real stars outnumber noise peaks by far, so a lower threshold costs little purity.
  false_per_megapixel: 30

photometry:
  apertures: [2, 3]         # pixels: small, to keep neighbours out

output:
  directory: results
  check_images: [segmentation, sky, residual]   # the residual shows what is still blended
