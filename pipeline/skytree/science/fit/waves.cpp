// Fit sources, each to what the other models leave. No kernel here changes the image of the models,
// so all the sources of a wave can be fitted at once.

#include "solver.h"

constexpr float LOOKS_EXTENDED = 1.8f;   // sigmas of spread, at which a galaxy is tried
constexpr float GALAXY_PENALTY = 3.0f;   // in chi-squared, besides its priors
constexpr float SURELY_EXTENDED = 7.0f;  // S/N times the squared radius in PSF widths, up to one
constexpr float NOTICEABLE = 2.0f, NEGLIGIBLE = 0.5f;  // falls in chi-squared
constexpr float FWHM_PER_SIGMA = 2.3548f;

// Leave in `model` a point or a galaxy, whichever has the higher penalised likelihood.
DEVICE Outcome fit_either_kind(Model& model, Fit fit, const Samples& samples,
                               Plane<const Blur> table, int steps = MOST_STEPS) {
    Outcome best = {};
    Model trial = model;
    ROLLED for (int attempt = 0; attempt < 2; ++attempt) {
        Outcome outcome = trial.extended ? solve<FREE_ALL, 1>(&trial, samples, table, steps)
                                         : solve<FREE_POINT, 1>(&trial, samples, table, steps);
        outcome.after += GALAXY_PENALTY * trial.extended;
        if (attempt == 0) best.before = outcome.before + GALAXY_PENALTY * trial.extended;
        if (attempt == 0 || outcome.after < best.after) {
            model = trial;
            best = {best.before, outcome.after, outcome.sky, outcome.snr};
        }
        const float widths = minimum(mean_radius(model) / psf_sigma(model) / FWHM_PER_SIGMA, 1.0f);
        const bool is_settled = fit.snr > 0 && best.before - best.after < NOTICEABLE;
        if (attempt || !steps || fit.point_only || is_settled) break;
        if (best.snr * square(widths) > SURELY_EXTENDED) break;
        const Solution<3> spread(star_and_probe(model, samples, table), 0);
        if ((spread.step[1] > LOOKS_EXTENDED * spread.error(1)) == bool(model.extended)) break;
        trial = reshaped(model, !model.extended, PROBE_LOG_SIZE);
        trial.log_index = TYPICAL_LOG_INDEX;
    }
    return best;
}

KERNEL fit_wave(Plane<const float> image, Plane<const float> weight, Plane<const int> drawn,
              float inverse_gain, Plane<const Blur> table, Span<const Model> models, Span<Fit> fits,
              Span<const int> wave, Span<Model> fitted) {
    const Scene scene = {image, weight, drawn, inverse_gain, table};
    for_each_item(wave.size, [&](int item) {
        foresee(scene, models[wave[minimum(item + 1, int(wave.size) - 1)]]);
        const int i = wave[item];
        Model model = models[i];
        Fit fit = fits[i];
        Mixture mixture(model, table);
        Samples samples(scene, model, fit, sampled_radius(model, mixture, fit));
        // Only the Gaussians are fitted. They stand in for the tables, or each step would
        // overshoot.
        model.flux *= 1 + fit.tabled;
        samples.restore(model, mixture);
        const Outcome outcome = fit_either_kind(model, fit, samples, table);
        model.flux /= 1 + fit.tabled;

        fit.sky = outcome.sky, fit.snr = outcome.snr, fit.gain = outcome.before - outcome.after;
        if (!(fit.gain > NEGLIGIBLE) && model.extended == models[i].extended) model = models[i];
        mixture.describe(model, table);
        fit.radius = sampled_radius(model, mixture, fit), fit.core = core_radius(model);
        fitted[i] = model;
        fits[i] = fit;
    });
}

RECORD Pair {
    int guest, host;
};

// How much chi-squared would rise if each host took its guest's light.
KERNEL try_merging(Plane<const float> image, Plane<const float> weight, Plane<const int> drawn,
                 float inverse_gain, Plane<const Blur> table, Span<const Model> models,
                 Span<const Fit> fits, Span<const Pair> pairs, Span<float> rises) {
    const Scene scene = {image, weight, drawn, inverse_gain, table};
    for_each_item(pairs.size, [&](int i) {
        const Model both[] = {models[pairs[i].host], models[pairs[i].guest]};
        Fit fit = fits[pairs[i].host];
        Samples samples(scene, both[0], fit, fit.radius);
        Model host = both[0];
        float chi2[2];
        ROLLED for (int k = 0; k < 2; ++k) {
            samples.restore(both[k], Mixture(both[k], table));
            chi2[k] = fit_either_kind(host, fit, samples, table, k * MOST_STEPS).after;
        }
        rises[i] = chi2[1] - chi2[0];
    });
}

// In PSF widths: how thin a galaxy must be to be two stars, and how long to be two galaxies; and
// how far apart two of each must then be.
constexpr float MOST_THICKNESS = 0.6f, LEAST_LENGTH = 0.8f, STARS_GAP = 0.45f, GALAXIES_GAP = 1.2f;

// Fit two stars, and then two round galaxies as thick as it is, from the ends of each galaxy.
// `halves` has a row of those four for each, and `falls` one of the two falls in chi-squared.
KERNEL try_splitting(Plane<const float> image, Plane<const float> weight, Plane<const int> drawn,
                   float inverse_gain, Plane<const Blur> table, Span<const Model> models,
                   Span<const Fit> fits, Span<const int> chosen, Plane<Model> halves,
                   Plane<float> falls) {
    const Scene scene = {image, weight, drawn, inverse_gain, table};
    for_each_item(chosen.size, [&](int i) {
        const Model whole = models[chosen[i]];
        Fit fit = fits[chosen[i]];
        fit.peak_width = fit.radius;  // the halves may lie anywhere
        Samples samples(scene, whole, fit, fit.radius);
        samples.restore(whole, Mixture(whole, table));
        const float alone = linearise<FREE_ALL, 1>(&whole, fit.sky, samples, table).chi2();

        const Covariance shape = galaxy_of(whole);
        const float length = square_root(shape.major()), fwhm = FWHM_PER_SIGMA * psf_sigma(whole);
        const float thickness = square(mean_radius(whole)) / length;
        const float cosine = whole.e1 / square_root(square(whole.e1) + square(whole.e2));
        const float along_x = square_root(maximum(1 + cosine, 0.0f) / 2);
        const float along_y = square_root(maximum(1 - cosine, 0.0f) / 2) * (whole.e2 < 0 ? -1 : 1);
        ROLLED for (int extended = 0; extended < 2; ++extended) {
            const float radius = 0.8f * thickness * extended;
            const float offset =
                maximum(0.8f * square_root(square(length) - square(radius)), 0.2f * fwhm);
            Model pair[2];
            for (int k = 0; k < 2; ++k) {
                pair[k] = reshaped(whole, extended, logarithm(0.8f * thickness / psf_sigma(whole)));
                pair[k].flux /= 2, pair[k].log_index = TYPICAL_LOG_INDEX;
                const float step[] = {0, (2 * k - 1) * offset * along_x,
                                      (2 * k - 1) * offset * along_y};
                pair[k].x = clip(whole.x + step[X], samples.tether.left, samples.tether.right);
                pair[k].y = clip(whole.y + step[Y], samples.tether.top, samples.tether.bottom);
            }
            float fall = -1e9f;
            if (extended ? length > LEAST_LENGTH * fwhm : thickness < MOST_THICKNESS * fwhm) {
                const float after =
                    solve<FREE_POINT, 2>(pair, samples, table, MOST_STEPS / 2).after;
                const float gap = square(pair[0].x - pair[1].x) + square(pair[0].y - pair[1].y);
                if (gap > square((extended ? GALAXIES_GAP : STARS_GAP) * fwhm))
                    fall = alone - after;
            }
            halves[i][2 * extended] = pair[0], halves[i][2 * extended + 1] = pair[1];
            falls[i][extended] = fall;
        }
    });
}
