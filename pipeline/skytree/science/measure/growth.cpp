// Each source's curve of growth in elliptical rings, and the radii and fluxes that it gives.

#include "stamp.h"

// Ring k ends at reach * ((k + 1) / RINGS)^2, so that a bright star's core is resolved too.
constexpr int RINGS = 24;
constexpr int COUNT_BITS = 15;  // a strip has some 4,096 pixels, or one row
constexpr int ROWS_AHEAD = 3;

// Some rows of one target. A large one is cut into many, so that no team has much to do.
RECORD Strip {
    int target, top, bottom;
};

RECORD Ring {
    float light, usable, area;  // the sum of its usable pixels, their number, and that of all
    float foreign;              // the sum of its neighbours' pixels
    float model;                // and of its own model, where that was subtracted
};

KERNEL sum_rings(Plane<const float> image, Plane<const float> weight, Plane<const int> labels,
               Span<const Target> targets, Span<const Model> models, Plane<const Blur> table,
               Span<const Strip> strips, Plane<Ring> sums, Span<float> variances) {
    for_each_item(strips.size, [&](int i) {
        const Strip strip = strips[i];
        const Stamp stamp = {image, weight, labels, targets[strip.target]};
        const Covariance outline = ellipse(stamp.target.reach, stamp.target.e1, stamp.target.e2);
        const Covariance inverse = outline.inverse();
        const OwnLight own(models, table, strip.target);
        Floats model[RINGS] = {};
        Floats light[2 * RINGS] = {}, variance = {};  // its own and its neighbours', in turn
        Ints counts[RINGS] = {};  // of all its pixels, and above COUNT_BITS of the usable ones
        for (int y = strip.top; y < strip.bottom; ++y) {
            const float dy = y - stamp.target.y,
                        middle = stamp.target.x + dy * outline.xy / outline.yy;
            const float half = square_root(maximum(1 - square(dy) / outline.yy, 0.0f) / inverse.xx);
            for (int x = -round_down(half - middle); x <= middle + half; x += LANES) {
                const Floats q = inverse.form(lane_offsets() + (x - stamp.target.x), dy);
                const Ints ring =
                    convert<Ints>(square_root(square_root(absolute(q))) * float(RINGS));
                const Mask inside = ring < RINGS, other = stamp.is_foreign(y, x);
                const Floats w = where(inside & !other, load(weight, y, x), 0.0f);
                const Floats value = where(other | (w > 0.0f), load(image, y, x), 0.0f);
                const Ints place = 2 * ring + where(other, Ints{} + 1, 0);
                const Ints count = where(w > 0.0f, Ints{} + (1 << COUNT_BITS | 1), 1);
                variance += where(w > 0.0f, 1.0f / maximum(w, 1e-9f), 0.0f);
                const Floats subtracted = own.at(y, x);
                stamp.prefetch_pixel(y + ROWS_AHEAD, x);
                for_each_lane(inside, [&](int lane) {
                    add_to_lane(light[in_lane(place, lane)], lane, in_lane(value, lane));
                    add_to_lane(counts[in_lane(ring, lane)], lane, in_lane(count, lane));
                    if (models.size)
                        add_to_lane(model[in_lane(ring, lane)], lane, in_lane(subtracted, lane));
                });
            }
        }
        for (int k = 0; k < RINGS; ++k) {
            const int count = sum(counts[k]);
            sums[i][k] = {sum(light[2 * k]), float(count >> COUNT_BITS),
                          float(count & ((1 << COUNT_BITS) - 1)), sum(light[2 * k + 1]),
                          sum(model[k])};
        }
        variances[i] = sum(variance);
    });
}

// The strips of one target, from `first` up to `end`; and the bounds of its sky.
RECORD Strips {
    int first, end;
    float least_sky, most_sky;
};

// `variance` is a pixel's. A sum's `area` is that of unmasked pixels with the same variance.
RECORD Growth {
    float sky, sky_variance, variance;
    float kron_radius, kron, kron_area;
    float petro_radius, petro, petro_area;
    float outer, outer_area;  // out to the rings of the sky
    float r50, r90;
    float blendedness;
    float outer_model;  // the part of `outer` that is its own model
};

// A running sum over the rings, against the radius of the circle that has their area.
struct Curve {
    float radius[RINGS + 1], light[RINGS + 1], area[RINGS + 1], model[RINGS + 1];

    // The usable pixels of a ring stand for all of it.
    DEVICE Curve(const Ring* rings, float sky) {
        float pixels = radius[0] = light[0] = area[0] = model[0] = 0;
        for (int k = 0; k < RINGS; ++k) {
            const Ring ring = rings[k];
            const float scale = ring.usable > 0 ? ring.area / ring.usable : 0;
            radius[k + 1] = square_root((pixels += ring.area) / 3.14159265f);
            light[k + 1] = light[k] + scale * (ring.light - sky * ring.usable) + ring.model;
            model[k + 1] = model[k] + ring.model;
            area[k + 1] = area[k] + scale * ring.area;
        }
    }

    DEVICE float within(const float* values, float r) const {
        int k = 1;
        while (k < RINGS && radius[k] < r) ++k;
        const float span = radius[k] - radius[k - 1];
        const float share = span > 0 ? clip((r - radius[k - 1]) / span, 0.0f, 1.0f) : 1;
        return values[k - 1] + share * (values[k] - values[k - 1]);
    }

    DEVICE float radius_holding(float flux) const {
        for (int k = 1; k <= RINGS && flux > 0; ++k) {
            if (light[k] < flux) continue;
            return radius[k] -
                   (radius[k] - radius[k - 1]) * (light[k] - flux) / (light[k] - light[k - 1]);
        }
        return not_a_number();
    }

    // The light's mean radius (Kron 1980).
    DEVICE float first_moment(float search) const {
        float integral = 0;
        for (int k = 1; k <= RINGS && radius[k - 1] < search; ++k) {
            const float end = minimum(radius[k], search);
            integral += (end - radius[k - 1]) *
                        (light[k - 1] + (end < radius[k] ? within(light, end) : light[k])) / 2;
        }
        const float total = within(light, search);
        return total > 0 ? search - integral / total : 0;
    }

    // Where a ring is a fifth as bright as all within it (Blanton et al. 2001).
    DEVICE float petrosian_radius(float least, float most) const {
        constexpr float RATIO = 0.2f, STEP = 1.15f;
        float before = 0;
        for (float r = least; r < most; r *= STEP) {
            const float inside = within(light, r);
            const float ring =
                (within(light, 1.25f * r) - within(light, 0.8f * r)) / (1.25f * 1.25f - 0.64f);
            const float ratio = inside > 0 ? ring / inside : 0;
            if (ratio < RATIO) {
                return before > 0 ? r - (r - r / STEP) * (RATIO - ratio) / (before - ratio) : r;
            }
            before = ratio;
        }
        return most;
    }
};

constexpr int SKY_RINGS = 3;  // the outermost, which are the last quarter of the reach
constexpr float SKY_SIGMAS = 2.0f;
constexpr float SLOPE_ERROR = 0.3f;  // a neighbour's light under a source is not that around it
// The Kron moment is taken within this share of the reach. The ellipse holds so much of a galaxy.
constexpr float KRON_FACTOR = 2.5f, KRON_SEARCH = 0.57f, LEAST_SHARE = 0.88f, MOST_SHARE = 0.96f;

// The level of the outer rings, of which less is kept if it may be noise.
DEVICE void find_sky(const Ring* rings, float least, float most, Growth& result) {
    float light = 0, pixels = 0;
    for (int k = RINGS - SKY_RINGS; k < RINGS; ++k) {
        light += rings[k].light;
        pixels += rings[k].usable;
    }
    result.sky = clip(0.0f, least, most);
    if (pixels == 0) return;
    const float level = light / pixels, doubt = result.variance / pixels;
    const float trust = square(level) / (square(level) + square(SKY_SIGMAS) * doubt);
    result.sky = clip(trust * level, least, most);
    result.sky_variance = maximum(trust, 0.5f) * doubt + square(SLOPE_ERROR * result.sky);
}

// The neighbours' share of the light within `radius`, weighted by the source's own.
DEVICE float blendedness(const Ring* rings, const Curve& curve, float sky, float radius) {
    float others = 0, all = 0;
    for (int k = 0; k < RINGS && curve.radius[k] < radius; ++k) {
        const Ring ring = rings[k];
        const float own = ring.usable > 0 ? maximum(ring.light / ring.usable - sky, 0.0f) : 0;
        const float theirs = maximum(ring.foreign, 0.0f) + maximum(sky, 0.0f) * ring.usable;
        others += own * theirs;
        all += own * (theirs + own * ring.usable);
    }
    return all > 0 ? others / all : 0;
}

// `least_radius` bounds the Kron ellipse from below.
KERNEL follow_curves(Plane<const Ring> sums, Span<const float> variances, Span<const Strips> curves,
                   float least_radius, Span<Growth> results) {
    for_each_point(results.size, [&](int i) {
        Ring rings[RINGS] = {};
        float variance = 0, usable = 0;
        for (int strip = curves[i].first; strip < curves[i].end; ++strip) {
            variance += variances[strip];
            for (int k = 0; k < RINGS; ++k) {
                const Ring part = sums[strip][k];
                rings[k] = {rings[k].light + part.light, rings[k].usable + part.usable,
                            rings[k].area + part.area, rings[k].foreign + part.foreign,
                            rings[k].model + part.model};
                usable += part.usable;
            }
        }
        Growth result = {};
        result.variance = usable > 0 ? variance / usable : not_a_number();
        find_sky(rings, curves[i].least_sky, curves[i].most_sky, result);

        const Curve curve(rings, result.sky);
        const float last = curve.radius[RINGS - SKY_RINGS], least = minimum(least_radius, last);
        const float moment = curve.first_moment(KRON_SEARCH * curve.radius[RINGS]);
        result.kron_radius = clip(KRON_FACTOR * moment, least, last);
        result.kron = curve.within(curve.light, result.kron_radius);
        result.kron_area = curve.within(curve.area, result.kron_radius);
        result.petro_radius = curve.petrosian_radius(least / 2, curve.radius[RINGS] / 2);
        result.petro = curve.within(curve.light, 2 * result.petro_radius);
        result.petro_area = curve.within(curve.area, 2 * result.petro_radius);
        result.outer = curve.light[RINGS - SKY_RINGS];
        result.outer_area = curve.area[RINGS - SKY_RINGS];
        result.outer_model = curve.model[RINGS - SKY_RINGS];
        const float all = clip(result.outer, result.kron / MOST_SHARE, result.kron / LEAST_SHARE);
        result.r50 = curve.radius_holding(0.5f * all);
        result.r90 = curve.radius_holding(0.9f * all);
        result.blendedness = blendedness(rings, curve, result.sky, result.kron_radius);
        results[i] = result;
    });
}
