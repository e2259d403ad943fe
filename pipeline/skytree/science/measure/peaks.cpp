// What the middle of a source says: its centroid, and its level through the PSF and a wider filter.

#include "../image/mask.h"
#include "stamp.h"

RECORD Centroid {
    float x, y, variance;  // of each coordinate
};

constexpr int MOST_STEPS = 8;
constexpr float LEAST_STEP = 0.02f;  // in the window's sigmas

// Move a round Gaussian window of each `sigma` onto the light, as for SExtractor's XWIN_IMAGE.
KERNEL find_centroids(Plane<const float> image, Plane<const float> weight, Plane<const int> labels,
                    Span<const Target> targets, Span<const float> sigmas,
                    Span<Centroid> centroids) {
    for_each_item(targets.size, [&](int i) {
        Stamp stamp = {image, weight, labels, targets[i]};
        Target& at = stamp.target;
        const float sigma = sigmas[i], size = square(sigma);
        const auto read = [&](int y, int x) {
            stamp.prefetch_pixel(y + 4, x);
            const Mask own = !stamp.is_foreign(y, x);
            return Pixels{where(own, load(image, y, x) - at.sky, 0.0f), own};
        };
        float gain = 2, light = 0;
        for (int iteration = 0; iteration < MOST_STEPS; ++iteration) {
            const Moments m = windowed_moments(read, at.x, at.y, {size, 0, size}, 3.0f);
            // A window moved by d moves the centroid by d spread / size. This is Newton's step.
            gain = 1 / (1 - clip((m.spread.xx + m.spread.yy) / 2 / size, 0.2f, 0.7f));
            at.x = clip(at.x + gain * m.dx, targets[i].x - sigma, targets[i].x + sigma);
            at.y = clip(at.y + gain * m.dy, targets[i].y - sigma, targets[i].y + sigma);
            light = m.light;
            if (square(gain * m.dx) + square(gain * m.dy) < square(LEAST_STEP) * size) break;
        }
        const float variance =
            light > 0 ? 1.5707963f * square(gain * size / light) : not_a_number();
        centroids[i] = {at.x, at.y, variance};
    });
}

constexpr int COMPONENTS = 5;

// A star's core at a target, and how far from it the sums go: to `wings` if it is saturated.
RECORD Core {
    float xx, xy, yy, radius, wings;
};

// Weighted sums of products of the image (i), the PSF (p) and the wider filter (g). The triple
// products give the variance that photons add. `all` and `foreign` are the light through g, with
// and of the neighbours. `defects` are the mask's bits near the middle, and `centre` those on it.
RECORD Products {
    float ip, ig, pp, pg, gg, ppp, ppg, pgg, p, g, all, foreign, area;
    int defects, centre;
};

// A sum of concentric Gaussians. `mixture` has a row of their shares, and one of their variances.
struct Profile {
    float heights[COMPONENTS], sharpness[COMPONENTS];

    DEVICE Profile(Plane<const float> mixture, float core_area, float blur) {
        UNROLLED for (int k = 0; k < COMPONENTS; ++k) {
            sharpness[k] = 1 / (mixture[1][k] + blur);
            heights[k] = mixture[0][k] * sharpness[k] / core_area;
        }
    }

    DEVICE Floats at(Floats q) const {
        Floats value = {};
        UNROLLED for (int k = 0; k < COMPONENTS; ++k) value +=
            heights[k] * gaussian(q * sharpness[k]);
        return value;
    }
};

// The wider filter is the PSF with `blur` more variance, in units of its core's.
KERNEL filter_peaks(Plane<const float> image, Plane<const float> weight, Plane<const int> labels,
                  Span<const Target> targets, Plane<const uint8> mask, Span<const Core> cores,
                  Plane<const float> mixture, float blur, Span<Products> products) {
    for_each_item(targets.size, [&](int i) {
        const Stamp stamp = {image, weight, labels, targets[i]};
        const Target at = stamp.target;
        const Covariance core = {cores[i].xx, cores[i].xy, cores[i].yy}, inverse = core.inverse();
        const float core_area = 6.2831853f * square_root(core.determinant());
        const Profile star(mixture, core_area, 0), wider(mixture, core_area, blur);
        const int row = round_nearest(at.y), column = round_nearest(at.x);
        const int centre = mask.holds(row, column) ? mask[row][column] : int(BLANK);
        const float radius = centre & SATURATED ? cores[i].wings : cores[i].radius;
        const Box box(at.x, at.y, core, radius);
        Floats ip = {}, ig = {}, pp = {}, pg = {}, gg = {}, ppp = {}, ppg = {}, pgg = {};
        Floats sum_p = {}, sum_g = {}, all = {}, foreign = {}, area = {};
        Ints defects = {};
        for (int y = box.top; y <= box.bottom; ++y) {
            for (int x = box.left; x <= box.right; x += LANES) {
                const Floats q = inverse.form(lane_offsets() + (x - at.x), y - at.y);
                const Mask inside = q < square(radius), other = stamp.is_foreign(y, x);
                if (!any(inside)) continue;
                const Floats p = star.at(q), g = where(inside, wider.at(q), 0.0f);
                const Floats value = load(image, y, x), light = value - at.sky;
                const Floats w = where(inside & !other, load(weight, y, x), 0.0f);
                const Floats wp = w * p, wg = w * g;
                ip += wp * light;
                ig += wg * light;
                pp += wp * p;
                pg += wp * g;
                gg += wg * g;
                ppp += wp * wp * p;
                ppg += wp * wg * p;
                pgg += wg * wg * p;
                sum_p += wp;
                sum_g += wg;
                all += g * value;
                foreign += where(other, g * light, 0.0f);
                area += g;
                defects |= where(q < 6.0f, load<Ints>(mask, y, x), 0);
            }
        }
        const int bits = reduce_lanes(defects, [](Ints a, Ints b) { return a | b; });
        products[i] = {sum(ip),  sum(ig),      sum(pp),   sum(pg),    sum(gg),
                       sum(ppp), sum(ppg),     sum(pgg),  sum(sum_p), sum(sum_g),
                       sum(all), sum(foreign), sum(area), bits,       centre};
    });
}
