"""The columns of a spectral cube's catalog."""

from skytree.catalog.columns import FLUX, Column, named
from skytree.catalog.sources import IDENTITY, SKY

# Stand-ins like `FLUX`: the units that a tile's summary has as unit_spectral and unit_integrated.
SPECTRAL, INTEGRATED = f"{FLUX}_spectral", f"{FLUX}_integrated"
CUBE_COLUMNS = (
    *named((*IDENTITY, *SKY), "id segment tile mjd ra dec"),
    Column("spectral_centre", SPECTRAL, "`channel` on the cube's third axis"),
    Column("spectral_width", SPECTRAL, "Full width of that Gaussian at half its peak"),
    Column("is_primary", "", "Always true: a cube's sources have no parts", "bool"),
    Column("flags", "", "BLENDED, MASKED or EDGE: it touches another, a blank or a face", "i4"),
    Column("x", "pix", "Centroid of the smoothed peak's top; the first pixel's centre is 0"),
    Column("y", "pix", "Centroid, as x"),
    Column("channel", "", "Centre of the Gaussian that fits the line; the first channel is 0"),
    Column("snr", "", "Level of the peak in sigma, through the filter that suits it best", "f4"),
    Column("contrast", "", "Height of that peak above its branch's saddle, in sigma", "f4"),
    Column("voxels", "", "Voxels in the segment", "i8"),
    Column("a", "pix", "Standard deviation of the segment's light along its major axis", "f4"),
    Column("b", "pix", "The same along its minor axis on the sky", "f4"),
    Column("theta", "deg", "Angle of the major axis, anticlockwise from +x", "f4"),
    Column("flux_total", INTEGRATED, "Integrated flux: flux_sum times the width of a channel"),
    Column("fluxerr_total", INTEGRATED, "Error of flux_total"),
    Column("flux_sum", FLUX, "Sum of the segment's voxels, less the baseline"),
    Column("fluxerr_sum", FLUX, "Error of flux_sum"),
    Column("flux_peak", FLUX, "The brightest of those voxels"),
)
