// A label holds the number of a pixel's source, from 1, and the scale whose branch claimed it.
inline constexpr int SCALE_BITS = 3;  // mirrors segments.py
