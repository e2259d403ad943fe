// The bits of an exposure's mask, as in core/exposure.py.
enum MaskBit { BLANK = 1, SATURATED = 2, COSMIC = 4 };
