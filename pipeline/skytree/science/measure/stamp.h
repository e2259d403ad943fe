// The pixels as one source sees them, with its neighbours masked.

#include "../fit/model.h"
#include "../objects/labels.h"

RECORD Target {
    float x, y;
    float e1, e2, reach;  // the shape and the mean radius of the largest ellipse that is summed
    float sky;
    // Its own pixels are those of the sources numbered from `first` to `last`. Those that others
    // claimed at scales above `scale` are smooth to it, and count as its sky.
    int first, last, scale;
};

struct Stamp {
    Plane<const float> image, weight;
    Plane<const int> labels;
    Target target;

    DEVICE Mask is_foreign(int y, int x) const {
        const Ints label = load<Ints>(labels, y, x), number = label >> SCALE_BITS;
        return (number > 0) & ((number < target.first) | (number > target.last)) &
               ((label & ((1 << SCALE_BITS) - 1)) <= target.scale);
    }

    DEVICE void prefetch_pixel(int y, int x) const {
        prefetch(image[y] + x), prefetch(weight[y] + x), prefetch(labels[y] + x);
    }

    // Zero where a pixel is masked, a neighbour's, or off the image.
    DEVICE Floats own_weight(int y, int x) const {
        return where(is_foreign(y, x), 0.0f, load(weight, y, x));
    }

    // The light above the sky, and its variance. A pixel that cannot be used is replaced by the one
    // opposite; failing that, by nothing, or by what was interpolated over its mask.
    DEVICE Floats mirrored(int y, int x, Floats& variance) const {
        Floats light = load(image, y, x) - target.sky, w = own_weight(y, x);
        const Mask lost = w == 0.0f;
        if (any(lost)) {
            const int row = round_nearest(2 * target.y) - y;
            const int column = round_nearest(2 * target.x) - x - (LANES - 1);
            const Floats other_weight = reversed(own_weight(row, column));
            const Floats other = reversed(load(image, row, column)) - target.sky;
            const Floats filled_in = where(is_foreign(y, x), 0.0f, maximum(light, 0.0f));
            light = where(lost, where(other_weight > 0.0f, other, filled_in), light);
            w = where(lost, other_weight / 3.0f, w);  // counted twice, its variance is fourfold
        }
        variance = where(w > 0.0f, 1.0f / maximum(w, 1e-9f), 0.0f);
        return light;
    }
};

// A target's own model, if the image is a residual that lacks it.
struct OwnLight {
    Model model;
    Mixture mixture;

    DEVICE OwnLight(Span<const Model> models, Plane<const Blur> table, int target) : model() {
        if (models.size) mixture.describe(model = models[target], table);
    }

    DEVICE Floats at(int y, int x) const {
        return model.flux * mixture.at(lane_offsets() + (x - model.x), y - model.y);
    }
};
