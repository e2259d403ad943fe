// The pixel work of measuring a PSF: each star's core, and its light in rings.

#include "moments.h"

// The Gaussian that fits a star's core. Its rings end at `reach` sigmas.
RECORD Gaussian {
    float x, y, xx, xy, yy, height, sky, reach;
};

// Adaptive moments (Bernstein and Jarvis 2002), in place. A failure leaves no height.
KERNEL fit_gaussians(Plane<const float> image, Plane<const float> weight, Span<const Gaussian> starts,
                   Span<Gaussian> fits) {
    for_each_item(starts.size, [&](int i) {
        Gaussian fit = starts[i];
        Covariance shape = {fit.xx, fit.xy, fit.yy};
        const auto read = [&](int y, int x) {
            prefetch(image[y + 4] + x), prefetch(weight[y + 4] + x);
            return Pixels{load(image, y, x) - fit.sky, load(weight, y, x) > 0.0f};
        };
        for (int iteration = 0; iteration < 25; ++iteration) {
            const bool is_sane = shape.determinant() > 0.02f && shape.xx > 0 &&
                                 maximum(shape.xx, shape.yy) < 500 && absolute(fit.x) < 1e6f &&
                                 absolute(fit.y) < 1e6f;
            if (!is_sane) break;
            const Moments m = windowed_moments(read, fit.x, fit.y, shape, 4.2f);
            if (m.light <= 0 || m.masked > 0.05f) break;
            // Steps of 1.6 times the mismatch get there in a few rounds without ringing.
            const float grow_x = 2 * m.spread.xx - shape.xx, grow_y = 2 * m.spread.yy - shape.yy;
            fit.x += 2 * m.dx;
            fit.y += 2 * m.dy;
            shape = {shape.xx + 1.6f * grow_x, shape.xy + 1.6f * (2 * m.spread.xy - shape.xy),
                     shape.yy + 1.6f * grow_y};
            const float change =
                absolute(grow_x) + absolute(grow_y) + absolute(m.dx) + absolute(m.dy);
            if (change < 2e-3f * (shape.xx + shape.yy) && shape.determinant() > 0) {
                fit.height = m.light / (3.14159265f * square_root(shape.determinant()));
                break;
            }
        }
        fits[i] = {fit.x, fit.y, shape.xx, shape.xy, shape.yy, fit.height, fit.sky, fit.reach};
    });
}

RECORD Sector {
    float count, radius, light, squares;  // sums over its usable pixels
};

// `sectors` starts as zeros, and has a row for each star and lane, and a column for each ring.
// Each lane walks one eighth of the pixels around the star, so that a neighbour spoils few sectors.
KERNEL sum_octants(Plane<const float> image, Plane<const float> weight, Span<const Gaussian> stars,
                 Span<const float> edges, Plane<Sector> sectors) {
    for_each_item(stars.size, [&](int i) {
        const Gaussian star = stars[i];
        const Covariance inverse = Covariance{star.xx, star.xy, star.yy}.inverse();
        const int half = int(star.reach * square_root(maximum(star.xx, star.yy))) + 1;
        for_each_lane(lane_index() >= 0, [&](int lane) {
            int ring = 0;
            for (int far = 0; far <= half; ++far) {
                for (int near = 0; near <= far; ++near) {
                    const int x =
                        round_nearest(star.x) + (lane & 4 ? far : near) * (lane & 1 ? 1 : -1);
                    const int y =
                        round_nearest(star.y) + (lane & 4 ? near : far) * (lane & 2 ? 1 : -1);
                    const float radius = square_root(inverse.form(x - star.x, y - star.y));
                    if (radius >= star.reach || !image.holds(y, x) || weight[y][x] == 0) continue;
                    while (radius < edges[ring]) --ring;
                    while (radius >= edges[ring + 1]) ++ring;
                    const float share = far == 0 ? 0.125f : near == 0 || near == far ? 0.5f : 1.0f;
                    Sector& sector = sectors[i * LANES + lane][ring];
                    sector = {sector.count + share, sector.radius + share * radius,
                              sector.light + share * image[y][x],
                              sector.squares + share * square(image[y][x])};
                }
            }
        });
    });
}
