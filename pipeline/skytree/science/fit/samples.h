// The pixels that one fit sees, binned ever more coarsely outwards so that a giant costs little.

#include "model.h"

// What a fit is told of a source, and then what it reports. Levels are in units of the noise.
RECORD Fit {
    // The residual's level over the whole window; over some PSF widths; and on top of that, close
    // by.
    float floor, pedestal, structure;
    float least_radius;  // of the samples, so that they reach beyond a saturated core
    float tabled;        // the light of the PSF's tables there, over that of its Gaussians
    int point_only, lumps;
    // The tree holds a model to its branch: a peak, that peak's width, and the largest size
    // allowed.
    float host_error;  // the S/N that the error of a host might have given it
    float peak_x, peak_y, peak_width, most_log_size;
    float sky, snr;
    float gain;          // the fall in chi-squared that the last fit brought
    float radius, core;  // `sampled_radius` and `core_radius`
    float blending;      // how many times its neighbours widen its flux's error
};

// An exposure, and the image of all its models.
struct Scene {
    Plane<const float> image, weight;
    Plane<const int> models;
    float inverse_gain;
    Plane<const Blur> table;
};

// The samples reach this level of light, and this many core radii.
constexpr float FITTED_LEVEL = 0.3f, FITTED_RADII = 3.0f;
// No model is better than this share of its light, so a bright core cannot outvote all the rest. A
// large galaxy has a bulge, a bar or arms, and its flux is in its outskirts: its share is greater.
constexpr float MODEL_ERROR = 0.015f, LARGE_MODEL_ERROR = 0.4f;
constexpr float LARGE_SIZE = 10.0f;  // in the PSF's sigmas, where half of that is reached
constexpr float CLEARLY_LIGHT =
    4.0f;                            // a pixel this far above the models holds light that they lack
constexpr float SKY_ERROR = 0.025f;  // of the pedestal
constexpr float PEDESTAL_WIDTH =
    24.0f;  // pixels; in a wider fit, the pedestal may be its own light
// Structure under a galaxy, up to a tenth of its mean level within its core, is its own outskirts.
constexpr float OUTSKIRTS = 0.1f / 6.2831853f;

DEVICE float sampled_radius(Model model, const Mixture& mixture, Fit fit) {
    const float lit = mixture.reach(FITTED_LEVEL / absolute(model.flux));
    const float least = maximum(FITTED_RADII * core_radius(model), fit.least_radius);
    return clip(maximum(lit, least), 4.0f, MOST_REACH);
}

DEVICE float model_error(Model model) {
    const float size = mean_radius(model) / psf_sigma(model) / LARGE_SIZE,
                cube = size * size * size;
    return MODEL_ERROR + LARGE_MODEL_ERROR * cube / (1 + cube);
}

// The residual at some places, and its inverse variance. For blocks, these are weighted sums first.
struct Sample {
    Floats x, y, value, weight;
};

// The level under a fit, and its Gaussian prior.
struct Sky {
    float level, expected, weight;
};

// A Gaussian prior on a model's place, and bounds on that place and on its size.
struct Tether {
    float x, y, weight, left, right, top, bottom, most_log_size;
};

// A galaxy stays at its nucleus, wherever its arms pull. The prior outweighs the data once its
// radius is more than this many widths of its peak.
constexpr float NUCLEUS_WIDTHS = 3.0f;

DEVICE Tether tether_of(Model model, Fit fit, Plane<const float> image) {
    const float size = mean_radius(model) / (NUCLEUS_WIDTHS * fit.peak_width);
    const float pull = square(fit.snr * square(size) / core_radius(model));
    const float length = maximum(fit.peak_width, fit.least_radius / 2);
    return {fit.peak_x,
            fit.peak_y,
            pull + 0.25f / square(fit.peak_width),
            maximum(fit.peak_x - length, -2.0f),
            minimum(fit.peak_x + length, image.width + 1.0f),
            maximum(fit.peak_y - length, -2.0f),
            minimum(fit.peak_y + length, image.height + 1.0f),
            fit.most_log_size};
}

// A square of 16 x 16 pixels, and around it rings of blocks whose sides double from ring to ring.
struct Samples {
    static constexpr int RINGS = 6, HALF = LANES;

    int count;
    Sample at[4 * HALF + RINGS * 3 * HALF];
    Sky sky;
    Tether tether;
    bool is_negative;  // as a source of a difference image may truly be

    // Of the residual around a model that is drawn.
    DEVICE Samples(const Scene& scene, Model model, Fit fit, float radius)
        : count(0), tether(tether_of(model, fit, scene.image)), is_negative(model.flux < 0) {
        const float error = model_error(model);
        // They are laid out around the nearest corner of a pixel, so that a flip changes nothing.
        const int column = round_down(model.x) + 1, row = round_down(model.y) + 1;
        add_pixels(scene, model, column, row, radius, error);
        for (int side = 2; side <= 1 << RINGS && (HALF + 1) * side / 2 < radius; side *= 2) {
            add_ring(scene, column, row, side, radius, error);
        }
        // Light under a large source may be its own, so the data decide; a hollow is its doing.
        const float large = clip(radius / PEDESTAL_WIDTH - 0.7f, 0.0f, 1.0f);
        const float own = large * maximum(fit.pedestal - fit.floor, 0.0f) / 2;
        const float outskirts = model.extended * OUTSKIRTS * model.flux / square(fit.core);
        const float structure = fit.structure - clip(fit.structure, 0.0f, maximum(outskirts, 0.0f));
        sky = {fit.sky, (1 - large) * (fit.pedestal + structure) + large * fit.floor + own,
               1 / square(SKY_ERROR + (1 - large) * absolute(structure) + own)};
    }

    // Give them back the light of a model that is drawn.
    DEVICE void restore(Model model, const Mixture& mixture) {
        for (int i = 0; i < count; ++i) {
            at[i].value += model.flux * mixture.at(at[i].x - model.x, at[i].y - model.y);
        }
    }

  private:
    DEVICE Sample read(const Scene& scene, int y, int x, float error) const {
        const Floats image = load(scene.image, y, x);
        const Floats drawn = load(scene.models, y, x) * (1 / STEPS_PER_SIGMA);
        const Floats residual = image - drawn;
        // Where one photon is many sigmas, it takes many photons to be sure.
        const float clear = CLEARLY_LIGHT * maximum(1.0f, CLEARLY_LIGHT * scene.inverse_gain);
        const Floats seen = maximum(image - minimum(residual, clear), 0.0f);
        const Floats light = is_negative ? seen : where(drawn < 0.0f, drawn, seen);
        return {lane_offsets() + float(x), filled(y), residual,
                weight_under_light(load(scene.weight, y, x), light, scene.inverse_gain, error)};
    }

    DEVICE void add_pixels(const Scene& scene, Model model, int column, int row, float radius,
                           float error) {
        ROLLED for (int k = 0; k < 4 * HALF; ++k) {
            const int y = row - HALF + k / 2, x = column - HALF + k % 2 * LANES;
            if (absolute(y - model.y) >= radius) continue;
            Sample sample = read(scene, y, x, error);
            const Floats squared = square(sample.x - model.x) + square(y - model.y);
            sample.weight = where(squared < square(radius), sample.weight, 0.0f);
            at[count++] = sample;
        }
    }

    // The sums of LANES blocks from (x, y), of whose columns only those from `first` to `end`
    // matter.
    DEVICE Sample sum_blocks(const Scene& scene, int y, int x, int side, int first, int end,
                             float error) const {
        Sample pending[RINGS + 1] = {};  // sums of 2^k columns, that wait for their right halves
        int k = 0;
        ROLLED for (int vector = 0; vector < side; ++vector) {
            const int left = x + vector * LANES;
            Sample sums = {};
            if (left + LANES > maximum(first, 0) && left < minimum(end, scene.image.width)) {
                const int bottom = minimum(y + side, scene.image.height);
                ROLLED for (int row = maximum(y, 0); row < bottom; ++row) {
                    const Sample pixels = read(scene, row, left, error);
                    sums.y += pixels.weight * float(row - y);
                    sums.value += pixels.weight * pixels.value;
                    sums.weight += pixels.weight;
                }
                sums.x = sums.weight * (lane_offsets() + float(left - x));
            }
            for (k = 0; vector >> k & 1; ++k) {
                const Sample& before = pending[k];
                sums = {pair_sums(before.x, sums.x), pair_sums(before.y, sums.y),
                        pair_sums(before.value, sums.value), pair_sums(before.weight, sums.weight)};
            }
            pending[k] = sums;
        }
        const Sample sums = pending[k];
        const Floats inverse = 1.0f / maximum(sums.weight, 1e-30f);
        return {sums.x * inverse + float(x), sums.y * inverse + float(y), sums.value * inverse,
                sums.weight};
    }

    DEVICE void add_ring(const Scene& scene, int column, int row, int side, float radius,
                         float error) {
        ROLLED for (int k = 0; k < 4 * HALF; ++k) {
            const int block = k / 2 - HALF, is_right = k % 2;
            const float chord = square(radius / side) - square(block + 0.5f);
            // How many blocks to each side are within the radius, and how many are sampled already.
            const int outer = minimum(int(square_root(maximum(chord, 0.0f)) + 0.5f), HALF);
            const int inner = -HALF / 2 <= block && block < HALF / 2 ? HALF / 2 : 0;
            if (outer <= inner) continue;
            const int first = is_right ? inner : -outer, end = is_right ? outer : -inner;
            const int start = is_right ? 0 : -HALF;
            Sample blocks = sum_blocks(scene, row + block * side, column + start * side, side,
                                       column + first * side, column + end * side, error);
            const Ints place = lane_index() + start;
            blocks.weight = where((place >= first) & (place < end), blocks.weight, 0.0f);
            if (inner && is_right) {  // the two ends of a hollow row share one vector
                const Mask kept = lane_index() < HALF / 2;
                const Sample left = at[--count];
                blocks = {where(kept, left.x, blocks.x), where(kept, left.y, blocks.y),
                          where(kept, left.value, blocks.value),
                          where(kept, left.weight, blocks.weight)};
            }
            at[count++] = blocks;
        }
    }
};

// Start fetching the pixels around a model, so that they are in the cache when its turn comes.
DEVICE void foresee(const Scene& scene, Model model) {
    ROLLED for (int k = 0; k < 4 * (Samples::HALF + 2); ++k) {
        const int y = int(model.y) - Samples::HALF - 1 + k / 2, x = int(model.x) - 8 + k % 2 * 16;
        prefetch(scene.image[y] + x), prefetch(scene.weight[y] + x), prefetch(scene.models[y] + x);
    }
}
