"""The catalog columns that the science fills."""

from ..columns import Column

FLUXES = {
    "total": "All the light: the PSF's flux for a star; else a Sérsic fit's, plus what it misses",
    "auto": "Flux in the Kron ellipse, corrected for the PSF's light outside it",
    "petro": "Flux in an ellipse of twice the Petrosian radius",
    "iso": "Flux in the segment",
    "psf": "Flux of the PSF that fits best",
}

COLUMNS = (
    Column("is_primary", "", "One real object, once: no knot, spike or second sight", "bool"),
    Column("flags", "", "Named bits", "i4"),
    Column("x", "pix", "Centroid, windowed by the fitted profile; the first pixel's centre is 0"),
    Column("y", "pix", "Centroid, as x"),
    Column("xerr", "pix", "Error of x", "f4"),
    Column("yerr", "pix", "Error of y", "f4"),
    Column("p_star", "", "Probability that the source is a star", "f4"),
    Column("class", "", "star if p_star is 0.7 or more, galaxy if 0.3 or less, or unknown", "str"),
    Column("snr", "", "Signal-to-noise ratio through a filter of the source's own shape", "f4"),
    Column("area", "pix2", "Pixels in the segment", "i4"),
    Column("a", "pix", "Standard deviation of the segment's light along its major axis", "f4"),
    Column("b", "pix", "The same along its minor axis", "f4"),
    Column("theta", "deg", "Angle of the major axis, anticlockwise from +x", "f4"),
    Column("fwhm", "pix", "Width of the fitted profile at half its peak, PSF included", "f4"),
    Column("r50", "pix", "Mean radius of the ellipse that holds half the light", "f4"),
    Column("r90", "pix", "Mean radius of the ellipse that holds nine tenths of it", "f4"),
    Column("kron_radius", "pix", "Mean radius of the ellipse of flux_auto", "f4"),
    Column("petro_radius", "pix", "Mean Petrosian radius, at a ratio of 0.2", "f4"),
    Column("blendedness", "", "The neighbours' share of the light, weighted by the source's", "f4"),
    Column("sersic_radius", "pix", "Mean half-light radius without the PSF; null if a point", "f4"),
    Column("sersic_index", "", "Sérsic index, 0.5 to 6; near 1.4 where the data say little", "f4"),
    Column("sersic_e1", "", "(a/b - b/a)/2 times cos(2 theta), of the Sérsic fit", "f4"),
    Column("sersic_e2", "", "(a/b - b/a)/2 times sin(2 theta), of the Sérsic fit", "f4"),
    Column(
        "spread", "", "PSF-weighted size: 0 for a star, 1 at a radius of half a PSF width", "f4"
    ),
    Column("spread_error", "", "Error of spread", "f4"),
    Column("filter_fwhm", "pix", "Width of the filter in whose tree the source was found", "f4"),
    Column("peak", "", "Level of the top of the source's branch, in sigma", "f4"),
    Column("contrast", "", "Height of the peak above the branch's saddle, in sigma", "f4"),
    Column("branch_area", "pix2", "Area of the branch at its saddle", "f4"),
    Column("branch_ellipticity", "", "(a/b - b/a)/2 of the branch at its saddle, up to 1.4", "f4"),
    Column("area_ratio", "", "Area of the branch at half its peak, over a local star's", "f4"),
)
