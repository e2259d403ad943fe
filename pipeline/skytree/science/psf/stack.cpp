// Stack what the PSF leaves of the stars, sample by sample (Anderson and King 2000).

#include "../fit/model.h"

constexpr int TERMS = 6, SUMS = TERMS * (TERMS + 3) / 2;
constexpr float FREEDOM = 3;  // of Student's t, whose long tails are the stars' unseen neighbours
constexpr float STAR_ERROR = 0.03f;  // the share of their light by which stars differ

// `trusted_flux` is the one that sets its weight. `terms` are the position's, from profile.py.
RECORD Star {
    float x, y, flux, trusted_flux, sky;
    float term0, term1, term2, term3, term4, term5;
};

// The weight of a value this far from the fit, in the iterations that find Student's likeliest fit.
DEVICE Floats robust(Floats weight, Floats misfit) {
    return (FREEDOM + 1) * weight / (FREEDOM + weight * square(misfit));
}

// The residual around each star, over its flux and above the level beyond `sky_radius`; and its
// weight. The square stamps lie one below the other, each centred on its star's nearest pixel.
KERNEL cut_stamps(Plane<const float> image, Plane<const float> weight, Plane<const int> models,
                float inverse_gain, Span<const Star> stars, float sky_radius, int side,
                Plane<float> values, Plane<float> weights) {
    for_each_item(stars.size, [&](int i) {
        const Star star = stars[i];
        const int left = round_nearest(star.x) - side / 2, top = round_nearest(star.y) - side / 2;
        const auto read = [&](int y, int x, Floats& w) {
            const Floats light = load(models, top + y, left + x) * (1 / STEPS_PER_SIGMA);
            w = weight_under_light(load(weight, top + y, left + x), maximum(light, 0.0f),
                                   inverse_gain, STAR_ERROR);
            w = where(x + lane_index() < side, w, 0.0f);
            return load(image, top + y, left + x) - light;
        };
        float sky = star.sky;
        Floats w;
        ROLLED for (int iteration = 0; iteration < 4; ++iteration) {
            Floats total = {}, pull = {};
            for (int y = 0; y < side; ++y) {
                for (int x = 0; x < side; x += LANES) {
                    const Floats dx = lane_offsets() + float(x - side / 2);
                    const Mask is_sky =
                        square(dx) + float(square(y - side / 2)) > square(sky_radius);
                    if (!any(is_sky)) continue;
                    const Floats misfit = read(y, x, w) - sky;
                    w = where(is_sky, robust(w, misfit), 0.0f);
                    total += w, pull += w * misfit;
                }
            }
            sky += sum(pull) / (sum(total) + 1e-9f);
        }
        for (int y = 0; y < side; ++y) {
            for (int x = 0; x < values.width; x += LANES) {
                store(values, i * side + y, x, (read(y, x, w) - sky) / star.flux);
                store(weights, i * side + y, x, w * square(star.trusted_flux));
            }
        }
    });
}

// For each sample of a table, the equations of a fit to the stars' pixels within `width` of it:
// the lower triangle for the first `terms` terms, each row followed by its right side. `sums` has
// a row for each of those, each row of the table and each phase, and a column for each pixel.
KERNEL stack_stamps(Plane<const float> values, Plane<const float> weights, Span<const Star> stars,
                  int oversampling, int reach, float width, int terms, Plane<float> sums) {
    const int side = values.height / stars.size,
              lines = (2 * reach * oversampling + 1) * oversampling;
    for_each_vector(lines, sums.width, [&](int line, int first) {
        const float dy = float(line / oversampling) / oversampling - reach;
        const float dx = float(line % oversampling) / oversampling - reach;
        // Calls `use(star, value, weight)` for those that have pixels near enough.
        const auto for_each_star = [&](Floats fit, auto use) {
            ROLLED for (int i = 0; i < stars.size; ++i) {
                const Star& star = stars[i];
                const float x = star.x - round_nearest(star.x) + side / 2 + dx;
                const float y = star.y - round_nearest(star.y) + side / 2 + dy;
                Floats total = {}, value = {};
                UNROLLED for (int k = 0; k < 4; ++k) {
                    const int column = int(x) + k % 2, row = int(y) + k / 2;
                    const float near = maximum(1 - absolute(x - column) / width, 0.0f) *
                                       maximum(1 - absolute(y - row) / width, 0.0f);
                    if (near == 0) continue;
                    const Floats pixel = load(values, i * side + row, first + column);
                    const Floats w =
                        near * robust(load(weights, i * side + row, first + column), pixel - fit);
                    total += w, value += w * pixel;
                }
                if (any(total > 0.0f)) use(star, value, total);
            }
        };
        Floats fit = {};
        ROLLED for (int iteration = 0; iteration < 2; ++iteration) {
            Floats total = {}, value = {};
            for_each_star(fit, [&](const Star&, Floats v, Floats w) { total += w, value += v; });
            fit = value / (total + 1e-9f);
        }
        Floats equations[SUMS] = {};
        for_each_star(fit, [&](const Star& star, Floats v, Floats w) {
            const float t[] = {star.term0, star.term1, star.term2,
                               star.term3, star.term4, star.term5};
            UNROLLED for (int j = 0; j < TERMS; ++j) {
                if (j >= terms) break;
                UNROLLED for (int k = 0; k <= j; ++k) equations[j * (j + 3) / 2 + k] +=
                    w * (t[j] * t[k]);
                equations[j * (j + 3) / 2 + j + 1] += v * t[j];
            }
        });
        UNROLLED for (int k = 0; k < SUMS; ++k) {
            if (k < terms * (terms + 3) / 2) store(sums, k * lines + line, first, equations[k]);
        }
    });
}
