#include "../image/mesh.h"
#include "median.h"

// Light that goes on in some direction: the highest of the medians along lines through each cell.
// `crest` is how far that is above their mean. Both are scaled by `share`, and are zero beforehand.
KERNEL trace_filaments(Plane<const float> value, Plane<const float> weight, Plane<const float> share,
                     float bias, Plane<float> light, Plane<float> crest) {
    constexpr int REACH = 5, TURNS = 8;
    // Each step is about a cell long.
    const float steps[TURNS + TURNS / 2] = {0,    0.4f, 0.8f, 1,     1,     1,
                                            0.8f, 0.4f, 0,    -0.4f, -0.8f, -1};
    for_each_vector(value.height, value.width, [&](int y, int x) {
        const Floats wanted = load(share, y, x);
        if (!any(wanted > 0.0f)) return;
        Floats top = filled(-1e30f), total = {}, lines = {};
        ROLLED for (int turn = 0; turn < TURNS; ++turn) {
            Median<2 * REACH + 1> median;
            ROLLED for (int k = -REACH; k <= REACH; ++k) {
                const int row = y + round_nearest(k * steps[turn]);
                const int column = x + round_nearest(k * steps[turn + TURNS / 2]);
                median.insert(k + REACH, load(value, row, column),
                              load(weight, row, column) > 0.0f);
            }
            const Mask known = median.known > float(REACH);
            top = where(known, maximum(top, median.value()), top);
            total += where(known, median.value(), 0.0f);
            lines += where(known, filled(1), 0.0f);
        }
        const Floats above = maximum(top - total / lines - 2 * bias, 0.0f);
        store(light, y, x, where(lines > 0.0f, wanted * (top - bias), 0.0f));
        store(crest, y, x, where(lines > 0.0f, wanted * above, 0.0f));
    });
}

// The variance grows by the light's own photons, and by the square of `doubt` times the crest.
KERNEL subtract(Plane<const float> light_rows, Plane<const float> crest_rows, RowGrid grid,
              float inverse_gain, float doubt, Plane<float> image, Plane<float> weight) {
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Floats w = load(weight, y, x), value = load(image, y, x);
        const Floats light = interpolate(light_rows, grid, y, x);
        const Floats variance = inverse_gain * maximum(light, 0.0f) +
                                square(doubt * interpolate(crest_rows, grid, y, x));
        store(image, y, x, where(w > 0.0f, value - light, value));
        store(weight, y, x, w / (1.0f + w * variance));
    });
}
