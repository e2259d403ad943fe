"""Each archive's conventions, and the documents or source that they were checked against.

Every entry whose marks a header bears applies to it, and the earlier entry wins. So an instrument
comes before its observatory, that before the programs that rework its images, and `USUAL` last.
"""

from __future__ import annotations

from skytree.io.archives.convention import (
    AB,
    FILE_NAME,
    VEGA,
    Archive,
    Date,
    Form,
    Gain,
    Mask,
    Per,
    ZeroPoint,
    bits,
)
from skytree.io.fits.header import Header

ANY = ""
MIDDLE = 0.5
NOIRLAB_PRODUCT = "InstCal|Resampled|SkySub|Stacked"
SDSS_GAINS = {  # by camera column. In u, column 2 had 1.595 before run 1100 and 1.825 after
    "u": (1.62, 1.71, 1.59, 1.6, 1.47, 2.17),
    "g": (3.32, 3.855, 3.845, 3.995, 4.05, 4.035),
    "r": (4.71, 4.6, 4.72, 4.76, 4.725, 4.895),
    "i": (5.165, 6.565, 4.86, 4.885, 4.64, 4.76),
    "z": (4.745, 5.155, 4.885, 4.775, 3.48, 4.69),
}
ELIXIR_ZEROPOINT = ZeroPoint("PHOT_C", Per.COUNT_RATE, extinction=("PHOT_K", +1), deepest=28.0)
# Given no zero point to start from, SCAMP solves only for ratios, and this comes out near 0.
SCAMP_ZEROPOINT = ZeroPoint("MAGZEROP", scale="FLXSCALE", lowest=15.0)
WISE_SATURATED = " ".join(f"SATURATED_{read}" for read in range(1, 10))

USUAL = Archive(
    "Usual cards",
    sources=("common practice",),
    marks=({},),
    zeropoints=(
        ZeroPoint("MAGZERO"),
        *(ZeroPoint(card, system=AB) for card in ("ABMAGZP", "ZPAB", "MZP_AB")),
        *map(ZeroPoint, ("MAGZP", "MAG_ZP", "PHOTZP", "PHOT_ZP", "ZEROPT", "ZEROPNT", "ZEROPOINT")),
        *map(ZeroPoint, ("ZP", "ZPT", "ZPMAG", "MAG_ZERO", "MAGZEROP", "SEXMGZPT")),
        ZeroPoint("FLUXMAG0", form=Form.FLUX),
        ZeroPoint("PHOTFLAM", Per.COUNT_RATE, Form.FLAM, system=AB),
        ZeroPoint("MAGZPT", Per.COUNT_RATE),
    ),
    gains=(
        *(Gain((card,)) for card in ("EGAIN", "GAIN", "ATODGAIN", "CCDGAIN")),
        Gain(("GAINA", "GAINB")),
    ),
    dates=(
        *(Date(card, None) for card in ("MJD-OBS", "MJD-BEG", "EXPSTART", "MJD_OBS", "MJDOBS")),
        *(Date(card, None) for card in ("OBSMJD", "MJD-STR", "MJD")),
        *(
            Date(card, None, clock=("TIME-OBS", "UT", "UTC"))
            for card in ("DATE-OBS", "DATE-BEG", "DATE_OBS")
        ),
        *(Date(card, None, zero=2400000.5) for card in ("JD", "JD-OBS")),
        Date("MJD_MIN"),
        *(Date(card, MIDDLE) for card in ("MJD-AVG", "DATE-AVG", "MJD-MID", "MJD_MEAN")),
    ),
)

ARCHIVES = (
    Archive(
        "Hubble WFPC2",
        sources=("WFPC2 Data Handbook, table 3.4",),
        marks=({"INSTRUME": "^WFPC2"},),
        mask=Mask(
            "WFPC2's DQ bits",
            bits(
                "DECODING CALIBRATION DEFECT SATURATED MISSING BAD - TRAP ABOVE_TRAP WARM REPAIRED "
                "CHIP_MASKED DRIZZLE_CR"
            ),
            bad="DECODING CALIBRATION DEFECT MISSING BAD TRAP WARM CHIP_MASKED DRIZZLE_CR",
            saturated="SATURATED",
        ),
        mask_files={"_c0m$": "_c1m"},
    ),
    Archive(
        "Hubble WFC3/IR",
        sources=("hstcal, pkg/wfc3/include/wf3dq.h",),
        marks=({"INSTRUME": "^WFC3", "DETECTOR": "^IR"},),
        mask=Mask(
            "WFC3/IR's DQ bits",
            bits(
                "SOFTERR DATALOST DETECTORPROB BADZERO HOTPIX UNSTABLE WARMPIX BADBIAS SATPIXEL "
                "BADFLAT SPIKE ZEROSIG DRIZZLE_CR DATAREJECT CROSSTALK"
            ),
            # The fit up the ramp has already left out the reads that SPIKE and DATAREJECT mark.
            bad="SOFTERR DATALOST DETECTORPROB BADZERO HOTPIX UNSTABLE BADBIAS DRIZZLE_CR "
            "CROSSTALK",
            saturated="SATPIXEL",
        ),
    ),
    Archive(
        "Hubble",
        sources=(
            "hstcal, pkg/wfc3/include/wf3dq.h",
            "STScI, ACS data quality flags",
            "STScI, the pixel area maps of ACS and of WFC3",
            "stsci.skypac, pamutils.py",
        ),
        marks=({"TELESCOP": "^HST$"}, {"INSTRUME": "^(ACS|WFC3|WFPC2)$"}),
        dates=(Date("EXPSTART"),),
        mask=Mask(
            "Hubble's DQ bits",
            bits(
                "SOFTERR DATALOST DETECTORPROB DATAMASKED HOTPIX CTETAIL WARMPIX BADBIAS SATPIXEL "
                "BADFLAT TRAP ATODSAT DRIZZLE_CR DATAREJECT CROSSTALK"
            ),
            bad="SOFTERR DATALOST DETECTORPROB DATAMASKED HOTPIX CTETAIL BADBIAS DRIZZLE_CR "
            "DATAREJECT CROSSTALK",
            saturated="SATPIXEL ATODSAT",
        ),
        undistorted_scale={"WFC": 0.05, "HRC": 0.025, "SBC": 0.025},
    ),
    Archive(
        "JWST and Roman",
        sources=("jwst, the photom step and the DQ flags", "roman_datamodels, dqflags.py"),
        marks=({"TELESCOP": "^(JWST|ROMAN)$"}, {"INSTRUME": "^(NIRCAM|NIRISS|MIRI)$"}),
        dates=(Date("EXPSTART"),),
        mask=Mask(
            "JWST's DQ bits",
            bits("DO_NOT_USE SATURATED JUMP_DET DROPOUT"),
            bad="DO_NOT_USE",
            saturated="SATURATED",
            saturated_if_bad=True,  # a ramp that saturated late still gives a good rate
        ),
    ),
    Archive(
        "Euclid VIS",
        sources=(
            "Euclid Data Product Description Document, Vis Flag Map Product",
            "legacypipe, euclid.py",
        ),
        marks=({"TELESCOP": "Euclid", "INSTRUME": "^VIS"}, {FILE_NAME: "EUC_VIS_"}),
        zeropoints=(ZeroPoint("MAGZEROP", Per.COUNT_RATE),),
        system=AB,
        mask=Mask(
            "Euclid's VIS flags",
            bits("INVALID HOT COLD SAT COSMIC GHOST QUADEDGE BAD_COLUMN BAD_CLUSTER CR_REGION")
            | {"STARSIGNAL": 18, "ADCMAX": 21, "NO_DATA": 22, "OBJECTS": 24},
            bad="INVALID HOT COLD COSMIC BAD_COLUMN BAD_CLUSTER NO_DATA",
            saturated="SAT ADCMAX",
        ),
    ),
    Archive(
        "Euclid NISP",
        sources=(
            "Euclid Data Product Description Document, NIR Calibrated Frame",
            "legacypipe, euclid.py",
        ),
        marks=(
            {"TELESCOP": "Euclid", "INSTRUME": "^NISP"},
            {"MSK_FLAG_INVALID": ANY},
            {FILE_NAME: "EUC_NIR_"},
        ),
        zeropoints=(ZeroPoint("ZPAB", system=AB),),
        mask=Mask(
            "Euclid's NISP flags",
            bits(
                "INVALID OBMASK DISCONNECTED ZEROQE BADBASE LOWQE SUPERQE HOT RTN SNOWBALL SATUR "
                "NLINEAR NLMODFAIL PERSIST PERMODFAIL DARKNODET COSMIC"
            ),
            bad="INVALID DISCONNECTED ZEROQE BADBASE HOT COSMIC",
            saturated="SATUR",
        ),
    ),
    Archive(
        "Rubin and HSC",
        sources=(
            "lsst/afw, FITS metadata for Exposures",
            "lsst/pipe_tasks, calibrate.py",
            "lsst/images, the tests of masks",
            "legacypipe, hsc.py",
        ),
        marks=(
            {"MAGZERO_RMS": ANY},
            {"AR_HDU": ANY},
            {"INSTRUME": "^(HSC|Hyper Suprime|LSST)"},
            {"FLUXMAG0": ANY},
            *({f"MP_{plane}": ANY} for plane in ("BAD", "SAT", "NO_DATA")),
            {"MSKN0*": ANY},
        ),
        zeropoints=(ZeroPoint("FLUXMAG0", form=Form.FLUX), ZeroPoint("MAGZERO", Per.COUNT_RATE)),
        system=AB,
        gains=(Gain(("T_GAIN1", "T_GAIN2", "T_GAIN3", "T_GAIN4")),),
        # Not MJD-OBS, which in HSC's calexps is the epoch J2000.
        dates=(Date("DATE-AVG", MIDDLE), Date("TIME-MID", MIDDLE), Date("MJD-STR"), Date("MJD")),
        # Cosmic rays are already interpolated over.
        mask=Mask("Rubin's mask planes", {}, "BAD NO_DATA UNMASKEDNAN", "SAT SATURATED"),
    ),
    Archive(
        "Legacy Surveys",
        sources=("legacysurvey.org, DR10 bitmasks", "legacypipe, bits.py and coadds.py"),
        marks=(
            {"MBIT_0": "NPRIMARY"},
            {"EXTNAME": "^MASKBITS$"},
            {"IMTYPE": "^maskbits$"},
            {FILE_NAME: "^legacysurvey-"},
        ),
        system=AB,
        mask=Mask(
            "the Legacy Surveys' bits for this band",
            bits(
                "NPRIMARY BRIGHT SATUR_G SATUR_R SATUR_Z ALLMASK_G ALLMASK_R ALLMASK_Z WISEM1 "
                "WISEM2 BAILOUT MEDIUM GALAXY CLUSTER SATUR_I ALLMASK_I"
            ),
            bad="ALLMASK_{band}",
            saturated="SATUR_{band}",
        ),
        mask_files={r"-image-\w$": "-maskbits"},
    ),
    Archive(
        "Dark Energy Survey",
        sources=("DES Data Management, the BADPIX definitions", "pixcorrect, gain_correct.py"),
        marks=(
            {"EXTNAME": "^(SCI|MSK)$", "DES_EXT": ANY},
            {"EXTNAME": "^(SCI|MSK)$", "INSTRUME": "DECam"},
        ),
        system=AB,
        mask=Mask(
            "the Dark Energy Survey's bits",
            bits(
                "BPM SATURATE INTERP BADAMP CRAY STAR TRAIL EDGEBLEED SSXTALK EDGE STREAK SUSPECT "
                "FIXED NEAREDGE TAPEBUMP"
            ),
            bad="BPM INTERP BADAMP CRAY EDGEBLEED SSXTALK EDGE STREAK",
            saturated="SATURATE TRAIL",
        ),
    ),
    Archive(
        "NOIRLab Mosaic3 and 90Prime",
        sources=("legacypipe, bok.py, and a 90Prime header in test/mzlsbass2",),
        marks=({"INSTRUME": "^(Mosaic3|90prime)", "PROCTYPE": NOIRLAB_PRODUCT},),
        cards={"BUNIT": "electron/s"},  # a CCD's own header may still say ADU
        zeropoints=tuple(
            ZeroPoint(card, Per.UNIT_RATE, deepest=27.5) for card in ("MAGZERO", "MAGZERO1")
        ),
        caution="the pipeline's versions differ on whether MAGZERO allows for EXPTIME",
    ),
    Archive(
        "NOIRLab DECam before 3.5",
        sources=("legacypipe, bits.py",),
        marks=(
            {"INSTRUME": "DECam", "PROCTYPE": NOIRLAB_PRODUCT, "PLVER": r"^V([0-2]|3\.[0-4])\b"},
        ),
        mask=Mask(
            "the DECam community pipeline's early bits",
            bits("BAD SATURATED INTERPOLATED - COSMIC - BLEED TRANSIENT"),
            bad=None,
            saturated="SATURATED BLEED",
        ),
    ),
    Archive(
        "NOIRLab",
        sources=("legacypipe, cpimage.py", "the headers of a DECam exposure, pipeline 4.8.2"),
        marks=({"PROCTYPE": f"^({NOIRLAB_PRODUCT})$"},),
        zeropoints=(ZeroPoint("MAGZERO"), ZeroPoint("MAGZPT", Per.COUNT_RATE)),
        mask=Mask(
            "the NOIRLab community pipeline's codes",
            bits("- BAD NO_VALUE SATURATED BLEED COSMIC LOW_WEIGHT TRANSIENT STREAK"),
            bad=None,
            saturated="SATURATED BLEED",
            codes=True,
        ),
        # A sky-subtracted image shares the weights and the mask of the one that it was made from.
        weight_files={"(?<=_o[okps])i(?=_|$)": "w", "_oki(?=_|$)": "_oow"},
        mask_files={"(?<=_o[okps])i(?=_|$)": "d", "_oki(?=_|$)": "_ood"},
        weight_types={"(?<![a-z])o[okps]w(?![a-z])": "inverse_variance"},
    ),
    Archive(
        "SDSS",
        sources=("the headers of SDSS frames", "the gains of SDSS's data model for frames"),
        marks=({"ORIGIN": "^SDSS"}, {"NMGY": ANY, "CAMCOL": ANY}),
        gains=(
            Gain(
                ("FILTER", "CAMCOL"),
                {
                    (band, str(column)): gain
                    for band, gains in SDSS_GAINS.items()
                    for column, gain in enumerate(gains, 1)
                },
                counts_per_unit={"NMGY": -1},
            ),
        ),
        dates=(Date("TAI", per_day=86400), Date("DATE-OBS", clock=("TAIHMS",))),
    ),
    Archive(
        "Pan-STARRS",
        sources=("STScI, PS1 Stack images and PS1 Pixel flags", "legacypipe, panstarrs.py"),
        marks=({"FPA.*": ANY}, {"CELL.GAIN": ANY}, {FILE_NAME: "skycell"}),
        zeropoints=(ZeroPoint("FPA.ZP", Per.COUNT_RATE),),
        system=AB,
        gains=(Gain(("CELL.GAIN",)),),
        mask=Mask(
            "Pan-STARRS's pixel flags",
            bits(
                "DETECTOR FLAT DARK BLANK CTE SAT LOW SUSPECT CR SPIKE GHOST STREAK STARCORE "
                "CONV.BAD CONV.POOR"
            ),
            bad="DETECTOR FLAT DARK BLANK CTE LOW CR STREAK CONV.BAD",
            saturated="SAT",
        ),
        weight_files={"skycell.*": r"\g<0>.wt"},
        mask_files={"skycell.*": r"\g<0>.mask"},
        weight_types={r"skycell.*\.wt$": "variance"},
    ),
    Archive(
        "ZTF",
        sources=("the BIT cards of ZTF's masks", "legacypipe, ztf.py"),
        marks=({"INSTRUME": "^ZTF"}, {"ORIGIN": "Zwicky"}, {FILE_NAME: "^ztf_.*(sci|msk)img"}),
        zeropoints=(ZeroPoint("MAGZP"),),
        mask=Mask(
            "ZTF's mask bits",
            bits(
                "TRACK DETECTION LOW HIGH NOISY GHOST SPILLAGE SPIKE SATURATED DEAD NAN PSF_SOURCE "
                "HALO"
            ),
            bad="TRACK LOW HIGH NOISY GHOST SPILLAGE SPIKE DEAD NAN",
            saturated="SATURATED",
        ),
        mask_files={"sciimg": "mskimg"},
    ),
    Archive(
        "LCO BANZAI",
        sources=("banzai, bpm.py, cosmic.py, gain.py and its fit of the zero point",),
        marks=({"L1ZP": ANY}, {"L1IDMASK": ANY}, {"RLEVEL": ANY}, {"ORIGIN": "^LCO(GT)?$"}),
        zeropoints=(ZeroPoint("L1ZP", Per.COUNT_RATE),),
        mask=Mask("BANZAI's BPM bits", bits("BAD SATURATED - COSMIC"), None, "SATURATED"),
    ),
    Archive(
        "CFHT MegaCam",
        sources=("the formula in Elixir's headers", "CFHT, MegaPrime's specifications"),
        marks=({"INSTRUME": "^Mega(Prime|Cam)"}, {"DETECTOR": "^MegaCam"}),
        zeropoints=(ZeroPoint("PHOTZP"), ZeroPoint("MZP_AB"), ELIXIR_ZEROPOINT),
        system=AB,
    ),
    Archive(
        "CFHT CFH12K",
        sources=("CFHT, CFH12K Filter Calibration Coefficients from Elixir",),
        marks=({"INSTRUME": "^CFH12K"}, {"DETECTOR": "^CFH12K"}),
        zeropoints=(ELIXIR_ZEROPOINT,),
        system=VEGA,
    ),
    Archive(
        "ESO Phase 3",
        sources=("the cards that PESSTO's pipeline and ESO's own write for Phase 3",),
        marks=({"PHOTZP": ANY, "PRODCATG": ANY}, {"PHOTZP": ANY, "PHOTSYS": ANY}),
        zeropoints=(ZeroPoint("PHOTZP", lowest=0.0),),
        coadd=True,
    ),
    Archive(
        "CASU",
        sources=(
            "VISTA Science Archive, Working with VIRCam flat files",
            "CASU, the VST's photometric calibration",
            "AstroGrid, the zero point of the INT Wide Field Survey",
        ),
        marks=(
            {"TELESCOP": "VISTA|UKIRT"},
            {"INSTRUME": "^(VIRCAM|WFCAM)"},
            {"MAGZPT": ANY, "EXTINCT": ANY},
            {"MAGZPT": ANY, "MAGZRR": ANY},
        ),
        zeropoints=(ZeroPoint("MAGZPT", Per.COUNT_RATE, extinction=("EXTINCT", -1), deepest=28.0),),
        system=VEGA,
        weight_files={"$": "_conf"},
    ),
    Archive(
        "2MASS",
        sources=("the headers of 2MASS Atlas images",),
        marks=({"ORIGIN": "2MASS"}, {"TELESCOP": "2MASS"}),
        zeropoints=(ZeroPoint("MAGZP"),),
        system=VEGA,
        dates=(Date("UT_DATE", clock=("UT",)),),
    ),
    Archive(
        "unWISE",
        sources=("unwise-coadds, unwise_coadd.py",),
        marks=({"UNW_*": ANY}, {FILE_NAME: "^unwise-"}),
        zeropoints=(ZeroPoint("MAGZP"),),
        system=VEGA,
    ),
    Archive(
        "WISE",
        sources=(
            "WISE Explanatory Supplement, the single-exposure header",
            "WISE interface specifications D-I124 and D-I126",
            "unwise-coadds, unwise_coadd.py",
        ),
        marks=({"TELESCOP": "WISE$"},),
        zeropoints=(ZeroPoint("MAGZP"),),
        system=VEGA,
        dates=(Date("MJD_OBS", MIDDLE), Date("DATE_OBS", MIDDLE), Date("DATEOBS1")),
        mask=Mask(
            "WISE's mask bits",
            {f"STATIC_{bit}": bit for bit in range(8)}
            | bits(f"{'- ' * 9} BROKEN {WISE_SATURATED}")
            | {"TRANSIENT": 21, "NONLINEAR": 26, "OUTLIER": 27, "SPIKE": 28},
            bad=" ".join(f"STATIC_{bit}" for bit in range(8))
            + " BROKEN TRANSIENT NONLINEAR OUTLIER SPIKE",
            saturated=WISE_SATURATED,
        ),
        weight_files={"-int-(?=1b|3)": "-unc-"},
        mask_files={"-int-(?=1b)": "-msk-"},
    ),
    Archive(
        "Spitzer IRAC frames",
        sources=("Spitzer Science Center, bit definition for IRAC bimsk", "a GLIMPSE header"),
        marks=({"INSTRUME": "^IRAC", FILE_NAME: r"_(c?bcd|bimsk)\b"},),
        gains=(Gain(("GAIN",), counts_per_unit={"EXPTIME": 1, "FLUXCONV": -1}),),
        mask=Mask(
            "IRAC's imask bits",
            bits(
                "- - GHOST STRAY_LIGHT DONUT MUXBLEED BANDING PULLDOWN CROSSTALK COSMIC LATENT "
                "NO_FLAT NONLINEAR SATURATED BAD"
            ),
            bad="STRAY_LIGHT CROSSTALK COSMIC LATENT NO_FLAT NONLINEAR BAD",
            saturated="SATURATED",
        ),
        weight_files={"(?<=_)(c?b)cd$": r"\1unc", "_maic$": "_munc"},
        mask_files={"_c?bcd$": "_bimsk"},
        weight_types={"_(c?b|m)unc$": "rms"},
    ),
    Archive(
        "TESS and Kepler",
        sources=("astrocut's list of the keywords of TESS's full-frame images",),
        marks=({"TELESCOP": "^(TESS|Kepler)"},),
        cards={"TIMEUNIT": "d"},
    ),
    Archive(
        "HiPERCAM pipeline",
        sources=("hipercam, ucam.py",),
        marks=({"MJDUTC": ANY, "INSTRUME": "^(ULTRASPEC|ULTRACAM|HIPERCAM)"},),
        dates=(Date("MJDUTC", MIDDLE),),
    ),
    Archive(
        "SCAMP",
        sources=("SCAMP, header.c and photsolve.c",),
        marks=({"MAGZEROP": ANY, "FLXSCALE": ANY},),
        zeropoints=(SCAMP_ZEROPOINT,),
    ),
    Archive(
        "SWarp",
        sources=("SWarp, header.c",),
        marks=({"SOFTNAME": "SWarp"}, {"COMBINET": ANY}),
        coadd=True,
        resampled=True,
    ),
    Archive(
        "Drizzle",
        sources=("the headers of grizli's mosaics",),
        marks=({"NDRIZIM": ANY}, {"D001*": ANY}),
        resampled=True,
    ),
    USUAL,
)


def archives_of(header: Header, file_name: str) -> list[Archive]:
    """The entries that apply to a header. `USUAL` is always the last."""
    return [archive for archive in ARCHIVES if archive.made(header, file_name)]
