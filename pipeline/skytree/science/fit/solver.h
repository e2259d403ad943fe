// Levenberg-Marquardt fits of one or two models, and a level sky, to a set of samples.

#include "samples.h"

constexpr int FREE_FLUX = 1, FREE_POINT = 3, FREE_ALL = 7;  // how many of a model's fields
enum Parameter { FLUX, X, Y, LOG_SIZE, E1, E2, LOG_INDEX };

inline constexpr int MOST_STEPS = 12;
inline constexpr float CONVERGED = 0.3f;  // a step that would lower chi-squared less is not taken
// Weak Gaussian priors, which matter only where the data say little.
constexpr float TYPICAL_LOG_SIZE = 0.35f, LOG_SIZE_SPREAD = 0.9f;
constexpr float TAIL = 1.2f, TAIL_SLOPE = 0.3f;  // a galaxy that much larger may be far larger
constexpr float TYPICAL_LOG_INDEX = 0.336f, LOG_INDEX_SPREAD = 0.55f;
inline constexpr float ELLIPTICITY_SPREAD = 0.5f,
                       MOST_ELLIPTICITY = 6.0f;  // an axis ratio of 1 in 12
constexpr float PROBE_LOG_SIZE = 0.163f;         // half the PSF's width: a galaxy whose spread is 1

// The normal equations of N parameters, of which the sky is the last.
template <int N>
struct Equations {
    float matrix[N + 1][N + 1];  // its lower triangle. Row N is the right side, then chi-squared

    DEVICE float chi2() const { return matrix[N][N]; }

    DEVICE void add_prior(int parameter, float offset, float weight) {
        matrix[parameter][parameter] += weight;
        matrix[N][parameter] -= weight * offset;
        matrix[N][N] += weight * square(offset);
    }

    DEVICE void hold_at_bound(int parameter, float value, float least, float most) {
        if (matrix[N][parameter] > 0 ? value >= most : value <= least)
            matrix[parameter][parameter] *= 1e6f;
    }

    // Of the first flux, with the sky free and all else held.
    DEVICE float flux_information() const {
        const float shared = square(matrix[N - 1][FLUX]) / matrix[N - 1][N - 1];
        return maximum(matrix[FLUX][FLUX] - shared, 0.0f);
    }
};

// The damped equations solved as L D L^T, scaled to a unit diagonal so that floats will do.
template <int N>
struct Solution {
    float step[N], fall;  // and the fall in chi-squared that it promises

    DEVICE Solution(const Equations<N>& equations, float damping) : fall(0) {
        UNROLLED for (int j = 0; j < N; ++j) {
            scale[j] = 1 / square_root(equations.matrix[j][j] + 1e-30f);
        }
        scale[N] = 1;
        float pivots[N];
        UNROLLED for (int j = 0; j < N; ++j) {
            float pivot = 1 + damping;
            UNROLLED for (int k = 0; k < j; ++k) pivot -= square(lower[j][k]) * pivots[k];
            pivots[j] = maximum(pivot, 1e-5f);  // this freezes what the data do not constrain
            lower[j][j] = 1 / pivots[j];
            UNROLLED for (int i = j + 1; i <= N; ++i) {
                float value = equations.matrix[i][j] * scale[i] * scale[j];
                UNROLLED for (int k = 0; k < j; ++k) value -= lower[i][k] * lower[j][k] * pivots[k];
                lower[i][j] = value * lower[j][j];
            }
            fall += square(lower[N][j]) * pivots[j];
        }
        UNROLLED for (int i = N - 1; i >= 0; --i) {
            step[i] = lower[N][i];
            UNROLLED for (int k = i + 1; k < N; ++k) step[i] -= lower[k][i] * step[k];
        }
        UNROLLED for (int i = 0; i < N; ++i) step[i] *= scale[i];
    }

    // Of one parameter, with all the others free.
    DEVICE float error(int parameter) const {
        float column[N], variance = 0;
        UNROLLED for (int i = 0; i < N; ++i) {
            column[i] = i == parameter;
            UNROLLED for (int k = 0; k < i; ++k) column[i] -= lower[i][k] * column[k];
            variance += square(column[i]) * lower[i][i];
        }
        return square_root(variance) * scale[parameter];
    }

  private:
    float lower[N + 1][N], scale[N + 1];  // L, with 1 / D on its diagonal
};

// A model's slopes against its first FREE parameters. A Gaussian g with inverse covariance P has,
// for u = P offset, the slope g u against its centre and g (u u^T - P) / 2 against its covariance.
template <int FREE>
struct Slopes {
    Model model;
    Mixture mixture;
    Covariance by_size, by_e1, by_e2, by_index[MANY];  // of covariances: xx / 2, xy and yy / 2
    float share_by_index[MANY];

    DEVICE void describe(Model given, Plane<const Blur> table) {
        model = given;
        mixture.describe(model, table);
        if (FREE < FREE_ALL) return;
        const auto halved = [](Covariance c) { return Covariance{c.xx / 2, c.xy, c.yy / 2}; };
        const Covariance galaxy = halved(galaxy_of(model)), psf = halved(psf_of(model));
        const float squared = square(mean_radius(model)) * model.flux;
        const float lean = squared / square_root(1 + square(model.e1) + square(model.e2)) / 2;
        by_size = galaxy * (2 * model.flux);
        by_e1 = {lean * model.e1 + squared / 2, 0, lean * model.e1 - squared / 2};
        by_e2 = {lean * model.e2, squared, lean * model.e2};
        ROLLED for (int k = 0; k < mixture.count; ++k) {
            const Mixture::Term& term = mixture.terms[k];
            by_index[k] = galaxy * term.by_index.galaxy + psf * term.by_index.psf;
            share_by_index[k] = term.by_index.share / maximum(term.blur.share, 1e-6f);
        }
    }

    DEVICE void at(const Sample& sample, Floats* slopes) const {
        Floats value = {}, x = {}, y = {}, xx = {}, xy = {}, yy = {}, index = {};
        ROLLED for (int j = 0; j < mixture.lobe_count; ++j) {
            const Lobe lobe = mixture.lobe(j);
            const Floats dx = sample.x - (model.x + lobe.dx), dy = sample.y - (model.y + lobe.dy);
            ROLLED for (int k = 0; k < mixture.count; ++k) {
                const Mixture::Term& term = mixture.terms[k];
                const Covariance p = term.inverse;
                const Floats u = p.xx * dx + p.xy * dy, v = p.xy * dx + p.yy * dy;
                const Floats g = lobe.share * term.height * gaussian(absolute(u * dx + v * dy));
                value += g, x += g * u, y += g * v;
                if (FREE < FREE_ALL) continue;
                const Floats uu = u * u - p.xx, uv = u * v - p.xy, vv = v * v - p.yy;
                const Floats part = g * term.blur.galaxy;
                xx += part * uu, xy += part * uv, yy += part * vv;
                index += g * (share_by_index[k] + along(by_index[k], uu, uv, vv));
            }
        }
        slopes[FLUX] = value;
        if (FREE < FREE_POINT) return;
        slopes[X] = model.flux * x, slopes[Y] = model.flux * y;
        if (FREE < FREE_ALL) return;
        slopes[LOG_SIZE] = along(by_size, xx, xy, yy);
        slopes[E1] = along(by_e1, xx, xy, yy), slopes[E2] = along(by_e2, xx, xy, yy);
        slopes[LOG_INDEX] = model.flux * index;
    }

    static DEVICE Floats along(Covariance change, Floats xx, Floats xy, Floats yy) {
        return change.xx * xx + change.xy * xy + change.yy * yy;
    }
};

template <int N>
DEVICE void add_galaxy_priors(Model model, Tether tether, Equations<N>& equations) {
    equations.add_prior(X, model.x - tether.x, tether.weight);
    equations.add_prior(Y, model.y - tether.y, tether.weight);
    const float excess = model.log_size - TYPICAL_LOG_SIZE - TAIL;
    const float slope = excess > 0 ? TAIL_SLOPE : 1.0f;
    equations.add_prior(LOG_SIZE, TAIL / slope + excess, square(slope / LOG_SIZE_SPREAD));
    equations.add_prior(E1, model.e1, 1 / square(ELLIPTICITY_SPREAD));
    equations.add_prior(E2, model.e2, 1 / square(ELLIPTICITY_SPREAD));
    equations.add_prior(LOG_INDEX, model.log_index - TYPICAL_LOG_INDEX,
                        1 / square(LOG_INDEX_SPREAD));
    equations.hold_at_bound(LOG_INDEX, model.log_index, LEAST_LOG_INDEX, MOST_LOG_INDEX);
    equations.hold_at_bound(LOG_SIZE, model.log_size, LEAST_LOG_SIZE, tether.most_log_size);
}

// The equations for a step from COUNT models and a level of the sky.
template <int FREE, int COUNT>
DEVICE Equations<FREE * COUNT + 1> linearise(const Model* models, float sky, const Samples& samples,
                                             Plane<const Blur> table) {
    constexpr int N = FREE * COUNT + 1;
    Slopes<FREE> of[COUNT];
    ROLLED for (int m = 0; m < COUNT; ++m) of[m].describe(models[m], table);
    Floats sums[(N + 1) * (N + 2) / 2] = {};
    ROLLED for (int s = 0; s < samples.count; ++s) {
        const Sample& sample = samples.at[s];
        Floats slopes[N + FREE_ALL];
        slopes[N] = sample.value - sky;
        UNROLLED for (int m = 0; m < COUNT; ++m) {
            of[m].at(sample, slopes + m * FREE);
            slopes[N] -= models[m].flux * slopes[m * FREE];
        }
        slopes[N - 1] = filled(1);
        UNROLLED for (int i = 0; i <= N; ++i) {
            const Floats weighted = slopes[i] * sample.weight;
            UNROLLED for (int j = 0; j <= i; ++j) sums[i * (i + 1) / 2 + j] += weighted * slopes[j];
        }
    }
    Equations<N> equations;
    UNROLLED for (int i = 0; i <= N; ++i) {
        UNROLLED for (int j = 0; j <= i; ++j) equations.matrix[i][j] =
            sum(sums[i * (i + 1) / 2 + j]);
    }
    equations.add_prior(N - 1, sky - samples.sky.expected, samples.sky.weight);
    if constexpr (FREE == FREE_ALL) add_galaxy_priors(models[0], samples.tether, equations);
    return equations;
}

// Take a step, held to sizes over which the linearisation means something.
template <int FREE>
DEVICE Model advance(Model model, const float* step, Tether tether) {
    const float stride = core_radius(model) / 2;
    model.flux = maximum(model.flux + step[FLUX], model.flux / 4);
    model.x = clip(model.x + clip(step[X], -stride, stride), tether.left, tether.right);
    model.y = clip(model.y + clip(step[Y], -stride, stride), tether.top, tether.bottom);
    if constexpr (FREE == FREE_ALL) {
        const auto moved = [&](float value, int parameter, float least, float most) {
            return clip(value + clip(step[parameter], -0.7f, 0.7f), least, most);
        };
        model.log_size = moved(model.log_size, LOG_SIZE, LEAST_LOG_SIZE, tether.most_log_size);
        model.e1 = moved(model.e1, E1, -MOST_ELLIPTICITY, MOST_ELLIPTICITY);
        model.e2 = moved(model.e2, E2, -MOST_ELLIPTICITY, MOST_ELLIPTICITY);
        model.log_index = moved(model.log_index, LOG_INDEX, LEAST_LOG_INDEX, MOST_LOG_INDEX);
    }
    return model;
}

// Chi-squared with the priors, before and after a fit; its sky; and the first model's S/N.
struct Outcome {
    float before, after, sky, snr;
};

// Fit the models in place, in at most so many steps.
template <int FREE, int COUNT>
DEVICE Outcome solve(Model* models, const Samples& samples, Plane<const Blur> table, int steps) {
    Equations<FREE * COUNT + 1> best;
    Model trial[COUNT];
    for (int m = 0; m < COUNT; ++m) trial[m] = models[m];
    float before = 0, sky = 0, trial_sky = samples.sky.level, damping = 0;
    for (int step = 0;; ++step) {
        const auto tried = linearise<FREE, COUNT>(trial, trial_sky, samples, table);
        if (step == 0) before = tried.chi2();
        if (step == 0 || tried.chi2() < best.chi2()) {
            for (int m = 0; m < COUNT; ++m) models[m] = trial[m];
            best = tried, sky = trial_sky, damping /= 10;
        } else {
            damping = maximum(10 * damping, 0.03f);
        }
        if (step == steps) break;
        const Solution<FREE * COUNT + 1> solution(best, damping);
        if (!(solution.fall > CONVERGED)) break;
        for (int m = 0; m < COUNT; ++m)
            trial[m] = advance<FREE>(models[m], solution.step + m * FREE, samples.tether);
        trial_sky = sky + solution.step[FREE * COUNT];
    }
    return {before, best.chi2(), sky, models[0].flux * square_root(best.flux_information())};
}

// As a point, or as a round exponential disc of this size.
DEVICE Model reshaped(Model model, bool extended, float log_size) {
    model.extended = extended, model.log_size = log_size;
    model.e1 = model.e2 = model.log_index = 0;
    return model;
}

// The equations for the fluxes of a star and of a small galaxy, both at a model's place.
DEVICE Equations<3> star_and_probe(Model model, const Samples& samples, Plane<const Blur> table) {
    Model both[] = {reshaped(model, false, 0), reshaped(model, true, PROBE_LOG_SIZE)};
    both[0].flux = both[1].flux = 0;
    return linearise<FREE_FLUX, 2>(both, samples.sky.level, samples, table);
}
