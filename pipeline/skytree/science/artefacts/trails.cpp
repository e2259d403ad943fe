#include "lanes.h"

// One step of the fast discrete Radon transform (Brady 1998). Row
// g * length + s of `sums` has the lines through rows g * length and on of the image, which move s
// columns to the left as they cross `length` rows. `halves` is the same for half that length.
// No line starts beyond the first `columns`.
KERNEL join_lines(Plane<const float> halves, int length, int columns, Plane<float> sums) {
    for_each_vector(sums.height, columns, [&](int y, int x) {
        const int shift = y & (length - 1), first = y - shift + shift / 2;
        store(sums, y, x,
              load(halves, first, x) + load(halves, first + length / 2, x - (shift + 1) / 2));
    });
}

// Take some light off some distinct pixels of an exposure, and add to their variance.
KERNEL subtract(Span<const int> pixels, Span<const float> light, Span<const float> variance,
              Plane<float> image, Plane<float> weight) {
    for_each_point(pixels.size, [&](int i) {
        float& w = weight.data[pixels[i]];
        if (w > 0) image.data[pixels[i]] -= light[i];
        w /= 1 + variance[i];
    });
}
