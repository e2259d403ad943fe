# A ground-based survey: one coadd for each tile, with an inverse-variance map and a mask.
# $tile is whatever it matches in `image`: here data/0010/image.fits is the tile 0010.
tiles:
  - image: data/$tile/image.fits
    weight: data/$tile/invvar.fits
    weight_type: inverse_variance
    mask: data/$tile/mask.fits

input:
  mask_bits: [1, 4, 16]     # the bits that make a pixel bad; the others are ignored
  saturated_bits: [2]       # saturated stars keep their cores, and are flagged
  zeropoint: 30.0           # leave it out if the headers have one

photometry:
  apertures: [1 arcsec, 1.5 arcsec, 3 arcsec]

output:
  directory: results
  check_images: [segmentation, depth]
