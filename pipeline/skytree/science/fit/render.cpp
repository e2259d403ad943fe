// Draw models on an image of integers.

#include "../psf/lookup.h"
#include "model.h"

// In units of the noise. A wide filter sees a fainter step, so large models are drawn deeper.
constexpr float FAINTEST = 0.03f, BRIGHTEST = 8e6f;
constexpr float LEAST_RADII = 3.1f;  // core radii, which hold most of even the faintest model
constexpr int ROWS_AHEAD = 12, LONG_CHORD = 6;  // the second in vectors

// Start fetching the pixels around a model, so that they are in the cache when its turn comes.
DEVICE void foresee(Plane<int> image, Model model) {
    ROLLED for (int y = int(model.y) - ROWS_AHEAD - 2; y < int(model.y) + 2; ++y) {
        for (int dx = -14; dx <= 14; dx += 14) prefetch(image[y] + int(model.x) + dx);
    }
}

// One Gaussian of a model, row by row, as far as it stays above a level.
struct Chords {
    float height, level, end;  // `end` is the squared number of sigmas at which it falls to that
    float xx, by_row, slant;   // its exponent is xx (dx - slant dy)^2 + by_row dy^2
    float squared_sigma, decay;  // along a row; and the fall of its ratio from vector to vector

    DEVICE void describe(const Mixture& mixture, int k, float least) {
        const Mixture::Term& term = mixture.terms[k];
        height = term.height, level = least, end = mixture.falls_to(k, least) + 0.1f;
        xx = term.inverse.xx, squared_sigma = 1 / xx;
        by_row = 1 / term.covariance.yy, slant = term.covariance.xy * by_row;
        decay = in_lane(gaussian(filled(2 * LANES * LANES * xx)), 0);
    }

    // Add its light to the vectors from `first` to `last`, if the first lane of all is at `dx`.
    DEVICE void add(float dx, float dy, int first, int last, Floats* row) const {
        const float across = by_row * square(dy);
        const auto at = [&](Floats u) { return height * gaussian(xx * square(u) + across); };
        const auto offsets = [&](int v) { return lane_offsets() + (dx - slant * dy + v * LANES); };
        const auto keep = [&](int v, Floats light) { row[v] += where(light > level, light, 0.0f); };
        if (last - first < LONG_CHORD) {
            ROLLED for (int v = first; v <= last; ++v) keep(v, at(offsets(v)));
            return;
        }
        // From the crest outwards, each vector is the one before times a ratio that falls evenly.
        const int crest = clip(round_down((slant * dy - dx + LANES / 2) / LANES), first, last + 1);
        ROLLED for (int step = -1; step <= 1; step += 2) {
            int v = step < 0 ? crest - 1 : crest;
            const Floats u = offsets(v);
            Floats light = at(u);
            Floats ratio = gaussian(maximum(xx * LANES * (u * float(2 * step) + LANES), 0.0f));
            ROLLED for (; first <= v && v <= last; v += step) {
                keep(v, light);
                light = light * ratio, ratio = ratio * decay;
            }
        }
    }
};

// One of `teams` draws every so many of the rows.
DEVICE void draw_lobe(Model model, const Mixture& mixture, Lobe lobe, int sign, int team, int teams,
                      Plane<int> image) {
    const float core = core_radius(model), flux = absolute(model.flux) * lobe.share;
    const float level = FAINTEST / maximum(square_root(core / 4), 1.0f) / absolute(model.flux);
    model.x += lobe.dx, model.y += lobe.dy;
    const float radius = clip(mixture.reach(level), LEAST_RADII * core, MOST_REACH);
    Chords terms[MANY];
    ROLLED for (int k = 0; k < mixture.count; ++k) terms[k].describe(mixture, k, level / 6);
    if (model.flux < 0) sign = -sign;

    Floats row[2 * int(MOST_REACH) / LANES + 2];
    const int top = maximum(round_nearest(model.y - radius), 0);
    const int bottom = minimum(round_nearest(model.y + radius), image.height - 1);
    for (int y = top + team; y <= bottom; y += teams) {
        const float dy = y - model.y, half = square_root(maximum(square(radius) - dy * dy, 0.0f));
        const int left = maximum(-round_down(half - model.x), 0);
        const int right = minimum(round_down(model.x + half), image.width - 1);
        if (right < left) continue;
        const int most = (right - left) / LANES;
        ROLLED for (int v = 0; v <= most; ++v) row[v] = filled(0);
        int lit = most + 1, last_lit = -1;
        ROLLED for (int k = 0; k < mixture.count; ++k) {
            const Chords& term = terms[k];
            const float squared = (term.end - term.by_row * square(dy)) * term.squared_sigma;
            if (squared <= 0) continue;
            const float crest = model.x - left + term.slant * dy, chord = square_root(squared);
            const int first = int(maximum(crest - chord + 1, 0.0f) / LANES);
            const int last = minimum(round_down((crest + chord) / LANES), most);
            term.add(left - model.x, dy, first, last, row);
            lit = minimum(lit, first), last_lit = maximum(last_lit, last);
        }
        ROLLED for (int v = lit; v <= last_lit; ++v) {
            const int x = left + v * LANES;
            const Floats steps = minimum(row[v] * flux, BRIGHTEST) * STEPS_PER_SIGMA + 0.5f;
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
            const Mixture mixture(model, table);
            ROLLED for (int j = 0; j < mixture.lobe_count; ++j) {
                draw_lobe(model, mixture, mixture.lobe(j), sign, item % teams, teams, image);
            }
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
        store(trusted, y, x, weight_under_light(w, light, inverse_gain, error));
    });
}
