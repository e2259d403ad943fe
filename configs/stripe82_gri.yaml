# Three bands of SDSS run 94, camera column 1, field 12: detect in r, measure in g, r and i.
# The zero points come from the frames' unit, and each band has its own WCS and PSF.
# Put the three corrected frames, from SDSS's archive, in a folder `data` beside this file.
bands: [g, r, i]

tiles:
  - image: data/frame-$band-000094-1-0012.fits.bz2

detection:
  band: r

photometry:
  apertures: [2 arcsec]
