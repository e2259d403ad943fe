// Draw models on an image of integers.

#include "../psf/lookup.h"
#include "model.h"

// In units of the noise. A wide filter sees a fainter step, so large models are drawn deeper.
constexpr float FAINTEST = 0.03f, BRIGHTEST = 8e6f;
constexpr float LEAST_RADII = 3.1f;  // core radii, which hold most of even the faintest model
constexpr int ROWS_AHEAD = 12;

// Start fetching the pixels around a model, so that they are in the cache when its turn comes.
DEVICE void foresee(Plane<int> image, Model model) {
    ROLLED for (int y = int(model.y) - ROWS_AHEAD - 2; y < int(model.y) + 2; ++y) {
        for (int dx = -14; dx <= 14; dx += 14) prefetch(image[y] + int(model.x) + dx);
    }
}

// One of `teams` draws every so many of the rows.
DEVICE void draw_model(Model model, Plane<const Blur> table, int sign, int team, int teams,
                       Plane<int> image) {
    const Mixture mixture(model, table);
    const float core = core_radius(model), flux = absolute(model.flux);
    const float level = FAINTEST / maximum(square_root(core / 4), 1.0f) / flux;
    const float radius = clip(mixture.reach(level), LEAST_RADII * core, MOST_REACH);
    // Each Gaussian ends at this level, and so within a squared distance.
    const float cut = level / 6;
    float ends[MANY];
    for (int k = 0; k < mixture.count; ++k) {
        ends[k] = mixture.terms[k].covariance.major() * (mixture.falls_to(k, cut) + 0.1f);
    }
    if (model.flux < 0) sign = -sign;

    const int top = maximum(round_nearest(model.y - radius), 0);
    const int bottom = minimum(round_nearest(model.y + radius), image.height - 1);
    for (int y = top + team; y <= bottom; y += teams) {
        const float dy = y - model.y, half = square_root(maximum(square(radius) - dy * dy, 0.0f));
        const int right = minimum(round_down(model.x + half), image.width - 1);
        for (int x = maximum(-round_down(half - model.x), 0); x <= right; x += LANES) {
            const Floats dx = lane_offsets() + (x - model.x);
            const float gap = maximum(maximum(x - model.x, model.x - x - (LANES - 1)), 0.0f);
            Floats value = {};
            for (int k = mixture.count - 1; k >= 0; --k) {
                if (gap * gap + dy * dy >= ends[k]) continue;
                const Mixture::Term& term = mixture.terms[k];
                const Floats light = term.height * gaussian(term.inverse.form(dx, dy));
                value += where(light > cut, light, 0.0f);
            }
            const Floats steps = minimum(value * flux, BRIGHTEST) * STEPS_PER_SIGMA + 0.5f;
            prefetch(image[y + ROWS_AHEAD] + x);
            add_lanes_atomically(image[y], x, image.width,
                                 where(x + lane_index() <= right, convert<Ints>(steps) * sign, 0));
        }
    }
}

// What the PSF has beyond its Gaussians. A galaxy blurs that away, as a disc does a fine pattern.
DEVICE void draw_lookup(Model model, const Lookup& lookup, int sign, int team, int teams,
                        Plane<int> image) {
    const float size = mean_radius(model) / psf_sigma(model) / lookup.layout.blurring_size;
    const float flux = model.flux / (1 + square(size)) / square_root(1 + square(size));
    const float radius = lookup.reach(FAINTEST / absolute(flux));
    if (radius == 0) return;
    const PlacedLookup placed(lookup, model.x, model.y);
    const float edge = minimum(radius, lookup.layout.edge);
    const int top = maximum(-round_down(edge - model.y), 0);
    const int bottom = minimum(round_down(model.y + edge), image.height - 1);
    for (int y = top + team; y <= bottom; y += teams) {
        const float half =
            minimum(square_root(maximum(square(radius) - square(y - model.y), 0.0f)), edge);
        const int right = minimum(round_down(model.x + half), image.width - 1);
        for (int x = maximum(-round_down(half - model.x), 0); x <= right; x += LANES) {
            const Floats light = clip(placed.at(y, x) * flux, -BRIGHTEST, BRIGHTEST);
            const Floats steps = light * STEPS_PER_SIGMA + where(light > 0.0f, filled(0.5f), -0.5f);
            add_lanes_atomically(image[y], x, image.width,
                                 where(x + lane_index() <= right, convert<Ints>(steps) * sign, 0));
        }
    }
}

// Replace the chosen models of `before` by those of `after`. One without flux is not there.
KERNEL redraw(Span<const int> chosen, Span<const Model> before, Span<const Model> after,
            Plane<const Blur> table, Plane<const float> core, Span<const float> core_ceilings,
            Layout core_layout, Plane<const float> wings, Span<const float> wing_ceilings,
            Layout wing_layout, int teams, Plane<int> image) {
    const Lookup lookups[] = {{core, core_ceilings, core_layout},
                              {wings, wing_ceilings, wing_layout}};
    for_each_item(chosen.size * teams, [&](int item) {
        const int i = chosen[item / teams];
        foresee(image, after[chosen[minimum(item / teams + 1, int(chosen.size) - 1)]]);
        const Model old = before[i], now = after[i];
        const bool is_same = old.flux == now.flux && old.x == now.x && old.y == now.y &&
                             old.log_size == now.log_size && old.e1 == now.e1 && old.e2 == now.e2 &&
                             old.log_index == now.log_index && old.extended == now.extended;
        ROLLED for (int sign = -1; sign <= 1 && !is_same; sign += 2) {
            const Model model = sign < 0 ? old : now;
            if (model.flux == 0) continue;
            draw_model(model, table, sign, item % teams, teams, image);
            ROLLED for (int k = 0; k < 2; ++k) {
                if (lookups[k].layout.reach)
                    draw_lookup(model, lookups[k], sign, item % teams, teams, image);
            }
        }
    });
}

// The residual; and its weight, with the models' photons and a share `error` of their light as
// noise.
KERNEL subtract(Plane<const float> image, Plane<const float> weight, Plane<const int> models,
              float inverse_gain, float error, Plane<float> residual, Plane<float> trusted) {
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Floats light = load(models, y, x) * (1 / STEPS_PER_SIGMA), w = load(weight, y, x);
        store(residual, y, x, load(image, y, x) - light);
        store(trusted, y, x, weight_under_light(w, maximum(light, 0.0f), inverse_gain, error));
    });
}
