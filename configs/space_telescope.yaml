# Hubble or JWST products. The ERR, WHT and DQ extensions, the distortion and the zero point are
# all found in the files; each SCI extension is a tile.
tiles:
  - data/*_dr[cz].fits      # or data/*_flc.fits, data/*_i2d.fits, data/*_cal.fits

# Deep fields have hardly any stars to measure the PSF from. Give its width, or its image:
psf:
  fwhm: 0.18 arcsec
  # image: psf.fits

photometry:
  apertures: [0.16 arcsec, 0.35 arcsec]

output:
  directory: results
