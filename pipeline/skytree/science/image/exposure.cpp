// From raw pixels to an exposure: the sky comes off, and defects are masked and interpolated over.
// Levels are in units of the noise.

#include "mask.h"
#include "mesh.h"

RECORD Conversion {
    double level, per_noise;  // the tile's typical sky, and one over its pixels' noise
    double saturation;        // NaN if there is none
    float per_unit, weight_scale;
};

constexpr float WILDEST = 1e9f;  // no detector has such a range, so it is a fill value

// `raw_weight`, `saturated` and `noise_rows` may be empty.
KERNEL normalise(RealPlane data, Plane<const float> raw_weight, Plane<const bool> saturated,
               Plane<const float> sky_rows, RowGrid sky_grid, Plane<const float> noise_rows,
               RowGrid noise_grid, Conversion to, Plane<float> image, Plane<float> weight,
               Plane<uint8> mask) {
    const Plane<const uint8> flagged = {(const uint8*)saturated.data, saturated.height,
                                        saturated.width};
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Doubles raw = load(data, y, x);
        const Floats above_level = convert<Floats>((raw - to.level) * to.per_noise);
        const Floats value = (above_level - interpolate(sky_rows, sky_grid, y, x)) * to.per_unit;
        Floats w = (raw_weight.height ? load(raw_weight, y, x) : filled(1)) * to.weight_scale;
        if (noise_rows.height) w /= square(interpolate(noise_rows, noise_grid, y, x));

        const Mask usable = (absolute(value) < WILDEST) & (w > 0.0f) & (w < 1e30f);
        const Mask full = (above_level >= float((to.saturation - to.level) * to.per_noise)) |
                          (load<Ints>(flagged, y, x) != 0);
        const Ints none = {};
        const Ints bits =
            where(usable, none, none + int(BLANK)) | where(full, none + int(SATURATED), none);
        store(image, y, x, where(bits == 0, value, 0.0f));
        store(weight, y, x, where(bits == 0, w, 0.0f));
        store(mask, y, x, bits);
    });
}

// A bleed trail ends in a pixel that holds the last of its charge, and so is far above the next.
// One that is marked here keeps its weight for now, so it continues no trail.
KERNEL mark_spills(Plane<const float> image, Plane<const float> weight, Plane<uint8> mask) {
    constexpr float STEP = 8;
    const auto ends_trail = [&](int y, int x, int dy, int dx) {
        const auto is_full = [&](int k) {
            return weight[y + k * dy][x + k * dx] == 0 && mask[y + k * dy][x + k * dx] & SATURATED;
        };
        return mask.holds(y - 2 * dy, x - 2 * dx) && mask.holds(y + dy, x + dx) && is_full(-1) &&
               is_full(-2) && weight[y + dy][x + dx] > 0 &&
               image[y][x] > STEP * maximum(image[y + dy][x + dx], 1.0f);
    };
    for_each_vector(mask.height, mask.width, [&](int y, int x) {
        for_each_lane((load<Ints>(mask, y, x) & int(SATURATED)) != 0, [&](int lane) {
            for (int k = 0; k < 4; ++k) {
                const int dy = (k == 0) - (k == 1), dx = (k == 2) - (k == 3);
                if (ends_trail(y + dy, x + lane + dx, dy, dx))
                    mask[y + dy][x + lane + dx] = SATURATED;
            }
        });
    });
}

// Whether the deficit at a pixel ends in a step, within two pixels along one axis. No light that
// came through a PSF does, not even the negative light of a difference image.
DEVICE bool has_step(Plane<const float> image, int y, int x, int dy, int dx) {
    float deepest = 0, step = 0, before = -1;
    for (int k = -2; k <= 2; ++k) {
        if (!image.holds(y + k * dy, x + k * dx)) continue;
        const float depth = maximum(-image[y + k * dy][x + k * dx], 0.0f);
        deepest = maximum(deepest, depth);
        if (before >= 0) step = maximum(step, absolute(depth - before));
        before = depth;
    }
    return step > 0.8f * deepest;
}

// Dead pixels and fill values: far below the sky, and either constant or sharp-edged.
KERNEL mark_dead(RealPlane data, Plane<const float> image, Plane<const float> weight, float sigmas,
               Plane<uint8> mask) {
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Floats value = minimum(load(image, y, x), 0.0f);
        const Mask low = square(value) * load(weight, y, x) > square(sigmas);
        if (!any(low)) return;
        const Doubles raw = load(data, y, x);
        const auto constant = ((raw == load(data, y, x - 1)) | (raw == load(data, y, x + 1))) &
                              ((raw == load(data, y - 1, x)) | (raw == load(data, y + 1, x)));
        for_each_lane(low, [&](int lane) {
            if (in_lane(constant, lane) || has_step(image, y, x + lane, 0, 1) ||
                has_step(image, y, x + lane, 1, 0)) {
                mask[y][x + lane] = BLANK;
            }
        });
    });
}

// Padding at about the sky's level: one value for some way along both a row and a column. A plateau
// higher than `sigmas` is left, since it shows where the detector saturates.
KERNEL mark_padding(RealPlane data, Plane<const float> image, float sigmas, Plane<uint8> mask) {
    constexpr int RUN = 4;
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Doubles raw = load(data, y, x);
        const auto is_level = [&](int dy, int dx) {
            Doubles change = {};
            for (int k = 1; k <= RUN; ++k)
                change += square(load(data, y + k * dy, x + k * dx) - raw);
            return convert<Floats>(where(change == 0.0, Doubles{} + 1.0, Doubles{})) > 0.0f;
        };
        const Mask level = (is_level(0, 1) | is_level(0, -1)) & (is_level(1, 0) | is_level(-1, 0));
        const Mask faint = (load(image, y, x) < sigmas) & (load<Ints>(mask, y, x) == 0);
        for_each_lane(level & faint & (x + lane_index() < image.width),
                      [&](int lane) { mask[y][x + lane] = BLANK; });
    });
}

// Cosmic rays and hot pixels stand further above their neighbours than the PSF allows. `falloff`
// is the sharpest star's light one pixel from its peak.
KERNEL mark_cosmic_rays(Plane<const float> image, Plane<const float> weight, float falloff,
                      Plane<uint8> mask) {
    constexpr float BRIGHT = 5, TOO_SHARP = 0.6f, SIGMAS = 4.5f, TOUCHED = 2;
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Floats value = maximum(load(image, y, x), 0.0f), w = load(weight, y, x);
        const Mask bright = square(value) * w > square(BRIGHT);
        if (!any(bright)) return;
        const auto is_sharp = [&](int dy, int dx, float ratio) {
            const Floats sides = (load(image, y - dy, x - dx) + load(image, y + dy, x + dx)) * 0.5f;
            const Floats expected = ratio * value;
            return (load(weight, y - dy, x - dx) > 0.0f) & (load(weight, y + dy, x + dx) > 0.0f) &
                   (sides < TOO_SHARP * expected) &
                   (square(expected - sides) * w > square(SIGMAS) * (square(ratio) + 0.5f));
        };
        const Mask sharp = is_sharp(0, 1, falloff) | is_sharp(1, 0, falloff) |
                           is_sharp(1, 1, square(falloff)) | is_sharp(1, -1, square(falloff));
        for_each_lane(bright & sharp, [&](int lane) {
            for (int k = 0; k < 9; ++k) {
                const int row = y + k / 3 - 1, column = x + lane + k % 3 - 1;
                if (image.holds(row, column) &&
                    image[row][column] * square_root(weight[row][column]) > TOUCHED) {
                    mask[row][column] = COSMIC;
                }
            }
        });
    });
}

KERNEL clear_masked(Plane<const uint8> mask, Plane<float> image, Plane<float> weight) {
    for_each_vector(mask.height, mask.width, [&](int y, int x) {
        for_each_lane(load<Ints>(mask, y, x) != 0,
                      [&](int lane) { image[y][x + lane] = weight[y][x + lane] = 0; });
    });
}

constexpr int WIDEST_GAP = 256;
constexpr int THICKEST_BLEED = 4;
constexpr float DOME = 2;  // the least that a saturated core rises, in multiples of its rim
constexpr float LIT = 2;   // both ends of a gap must be this bright for it to be filled

// Fill the gap that follows the good pixel (x, y) in the direction (dx, dy). The harmonic mean of
// its ends keeps a bright one from smearing across it. Where the light rises towards the gap from
// both sides, a parabola carries the slope on, so that a star without its core is still one peak.
DEVICE void fill_gap(Plane<const uint8> mask, Plane<float> image, int y, int x, int dy, int dx) {
    const auto is_good = [&](int k) {
        return mask.holds(y + k * dy, x + k * dx) && !mask[y + k * dy][x + k * dx];
    };
    const auto pixel = [&](int k) -> float& { return image[y + k * dy][x + k * dx]; };
    int end = 2;
    while (end < WIDEST_GAP && !is_good(end)) ++end;
    if (!is_good(end) || pixel(end) <= LIT) return;
    const float first = pixel(0), last = pixel(end);
    const float rise =
        is_good(-1) && is_good(end + 1)
            ? minimum(first - maximum(pixel(-1), 0.0f), last - maximum(pixel(end + 1), 0.0f))
            : 0.0f;
    // A dark ring may end a saturated core, which is higher than its rim all the same.
    const bool is_core =
        end > THICKEST_BLEED && mask[y + end / 2 * dy][x + end / 2 * dx] & SATURATED;
    const float slope = maximum(rise - LIT, is_core * 4 * DOME * minimum(first, last) / end);
    for (int k = 1; k < end; ++k) {
        const float guess = end / ((end - k) / first + k / last) + slope * k * (end - k) / end;
        pixel(k) = maximum(pixel(k), guess);
    }
}

KERNEL fill_gaps(Plane<const uint8> mask, int dy, int dx, Plane<float> image) {
    for_each_vector(mask.height, mask.width, [&](int y, int x) {
        const Mask before_gap =
            (load<Ints>(mask, y + dy, x + dx) != 0) & (load<Ints>(mask, y, x) == 0);
        for_each_lane(before_gap, [&](int lane) {
            if (image[y][x + lane] > LIT) fill_gap(mask, image, y, x + lane, dy, dx);
        });
    });
}
