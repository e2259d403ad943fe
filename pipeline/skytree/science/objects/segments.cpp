#include "labels.h"
#include "../image/mesh.h"

// What a branch asks for: a label, on those of its pixels where the smooth light above the branch's
// own background reaches an isophote. A wide filter blurs a source far beyond its light.
RECORD Claim {
    int label;
    float isophote;
};

// As `load`, from a plane that is binned 2^shift times.
DEVICE Ints load_enlarged(Plane<const int> coarse, int shift, int y, int x) {
    return take_lanes(load<Ints>(coarse, y >> shift, x >> shift), lane_index() >> shift);
}

// Paint one scale's claims over the coarser ones. `branches` is binned 2^shift times more.
KERNEL paint(Plane<const int> branches, int shift, Span<const Claim> claims,
           Plane<const float> light_rows, RowGrid light_grid, Plane<const float> under_rows,
           RowGrid under_grid, Plane<int> labels) {
    for_each_vector(labels.height, labels.width, [&](int y, int x) {
        const Ints at = 2 * load_enlarged(branches, shift, y, x);
        if (!any(at > 0)) return;
        const Ints label = gather(&claims.data->label, at);
        if (!any(label > 0)) return;
        const Floats light =
            interpolate(light_rows, light_grid, y, x) - interpolate(under_rows, under_grid, y, x);
        const Mask taken = (label > 0) & (light > gather(&claims.data->isophote, at));
        store(labels, y, x, where(taken, label, load<Ints>(labels, y, x)));
    });
}

KERNEL enlarge(Plane<const int> coarse, int shift, Plane<int> fine) {
    for_each_vector(fine.height, fine.width,
                    [&](int y, int x) { store(fine, y, x, load_enlarged(coarse, shift, y, x)); });
}

// A segment's sums are taken about a pixel of its own, above a level, and added to its whole's too.
RECORD Origin {
    int x, y, whole;
    float level;
};

// In fixed point, so that the order of the additions changes no bit. Mirrors segments.py.
enum Sum { AREA, FLUX, VARIANCE, LIGHT, X, Y, XX, XY, YY, SUMS };
constexpr float ONE = 256, BRIGHTEST = 1e6f;

DEVICE void add_pixels(Mask chosen, int y, int x, Floats value, Floats variance, Origin origin,
                       int64* sums) {
    const Floats excess = where(chosen, value - origin.level, 0.0f);
    const Floats light = clip(excess, 0.0f, BRIGHTEST), dx = lane_offsets() + float(x - origin.x);
    const float dy = y - origin.y, total = sum(light), moment = sum(light * dx);
    const float terms[SUMS] = {sum(where(chosen, filled(1), 0.0f)),
                               sum(excess),
                               sum(where(chosen, variance, 0.0f)),
                               total,
                               moment,
                               total * dy,
                               sum(light * dx * dx),
                               moment * dy,
                               total * dy * dy};
    for_each_lane(lane_index() == 0, [&](int) {
        for (int k = 0; k < SUMS; ++k) add_atomically(&sums[k], int64(terms[k] * ONE));
    });
}

KERNEL sum_segments(Plane<const int> labels, Plane<const float> image, Plane<const float> weight,
                  Span<const Origin> origins, Plane<int64> sums) {
    for_each_vector(labels.height, labels.width, [&](int y, int x) {
        Ints left = load<Ints>(labels, y, x) >> SCALE_BITS;
        if (!any(left > 0)) return;
        const Floats value = load(image, y, x), w = load(weight, y, x);
        const Floats variance = where(w > 0.0f, 1.0f / maximum(w, 1e-9f), 0.0f);
        for (int number; (number = highest(left)) > 0; left = where(left == number, 0, left)) {
            const int source = number - 1, whole = origins[source].whole;
            add_pixels(left == number, y, x, value, variance, origins[source], sums[source]);
            if (whole != source) {
                add_pixels(left == number, y, x, value, variance, origins[whole], sums[whole]);
            }
        }
    });
}
