// The distribution of a significance image, over its pixels that have data.

#include "lanes.h"

RECORD Patch {
    float count, squares;  // of its pixels below zero
    float peak;
};

KERNEL sum_patches(Plane<const float> significance, Plane<const float> weight, int side,
                 Plane<Patch> patches) {
    for_each_item(patches.height * patches.width, [&](int i) {
        const int top = i / patches.width * side, left = i % patches.width * side;
        Floats count = {}, squares = {}, peak = {};
        for (int y = top; y < top + side; ++y) {
            for (int x = left; x < left + side; x += LANES) {
                const Floats value =
                    where(x + lane_index() < left + side, load(significance, y, x), 0.0f);
                const Mask dark = (value < 0.0f) & (load(weight, y, x) > 0.0f);
                peak = maximum(peak, value);
                count += where(dark, filled(1), 0.0f);
                squares += where(dark, square(value), 0.0f);
            }
        }
        patches.data[i] = {sum(count), sum(squares), highest(peak)};
    });
}

// Every other pixel of every other row is enough, since neighbours are alike. Zero is mid-range.
KERNEL count_levels(Plane<const float> significance, Plane<const float> weight, int side,
                  Plane<const bool> is_blank, float bins_per_unit, Span<int> counts) {
    for_each_vector((significance.height + 1) / 2, significance.width, [&](int row, int x) {
        const int y = 2 * row;
        const Floats bin = load(significance, y, x) * bins_per_unit + counts.size / 2.0f;
        const Mask wanted = ((lane_index() & 1) == 0) & (load(weight, y, x) > 0.0f) &
                            (bin >= 0.0f) & (bin < float(counts.size));
        for_each_lane(wanted, [&](int lane) {
            if (is_blank[y / side][(x + lane) / side])
                add_atomically(&counts[int(in_lane(bin, lane))], 1);
        });
    });
}
