#include "../image/mesh.h"

// An exposure's weights, with the pixels that were filled in counted as data.
KERNEL weigh_filled(Plane<const float> image, Plane<const float> weight, Plane<float> filled) {
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Floats w = load(weight, y, x);
        store(filled, y, x, where((w == 0.0f) & (load(image, y, x) > 0.0f), 1.0f, w));
    });
}

// The structure on top of a broad level, where it stands clear of `noise`, which is at weight 1.
KERNEL keep_structure(Plane<const float> median, Plane<const float> weight, Plane<const float> level,
                    float noise, Plane<float> structure, Plane<float> both) {
    for_each_vector(median.height, median.width, [&](int y, int x) {
        const Floats broad = load(level, y, x), excess = load(median, y, x) - broad;
        const Floats doubt =
            square(noise) / ((load(weight, y, x) + 1e-9f) * (square(excess) + 1e-9f));
        // Far from zero it is taken whole, or what is left of it would be found as sources.
        const Floats kept = excess * maximum(1.0f - doubt, 0.0f);
        store(structure, y, x, kept);
        store(both, y, x, broad + kept);
    });
}

KERNEL whiten(Plane<const float> value, Plane<const float> weight, Plane<const float> under_rows,
            RowGrid grid, Plane<float> white) {
    for_each_vector(value.height, value.width, [&](int y, int x) {
        const Floats excess = load(value, y, x) - interpolate(under_rows, grid, y, x);
        store(white, y, x, excess * square_root(load(weight, y, x)));
    });
}
