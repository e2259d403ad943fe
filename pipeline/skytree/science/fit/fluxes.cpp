// What is linear, once the models' shapes and places are known: fluxes, errors, and residuals.

#include "../image/mask.h"
#include "solver.h"

// A source's own entries in the equations for all the fluxes' steps, with its sky eliminated.
RECORD Diagonal {
    float information, right_side;
};

// The neighbours of source i are those from starts[i] up to starts[i + 1], and `entries` gets
// theirs in its row.
KERNEL couple(Plane<const float> image, Plane<const float> weight, Plane<const int> drawn,
            float inverse_gain, Plane<const Blur> table, Span<const Model> models,
            Span<const Fit> fits, Span<const int> chosen, Span<const int> starts,
            Span<const int> neighbours, Span<float> entries, Span<Diagonal> diagonals) {
    const Scene scene = {image, weight, drawn, inverse_gain, table};
    for_each_item(chosen.size, [&](int i) {
        foresee(scene, models[chosen[minimum(i + 1, int(chosen.size) - 1)]]);
        const Model model = models[chosen[i]];
        Mixture mixture(model, table);
        Samples samples(scene, model, fits[chosen[i]],
                        sampled_radius(model, mixture, fits[chosen[i]]));
        Floats weights = {}, profiles = {}, squares = {}, values = {}, products = {};
        for (int s = 0; s < samples.count; ++s) {
            Sample& sample = samples.at[s];
            const Floats profile = mixture.at(sample.x - model.x, sample.y - model.y);
            const Floats value = sample.weight * (sample.value - samples.sky.expected);
            sample.value = sample.weight * profile;  // which is all that the neighbours need
            weights += sample.weight, profiles += sample.value, squares += sample.value * profile;
            values += value, products += value * profile;
        }
        const float mean = sum(profiles) / (sum(weights) + samples.sky.weight);
        diagonals[i] = {sum(squares) - mean * sum(profiles), sum(products) - mean * sum(values)};

        ROLLED for (int pair = starts[i]; pair < starts[i + 1]; ++pair) {
            const Model other = models[neighbours[pair]];
            mixture.describe(other, table);
            Floats overlap = {}, level = {};
            for (int s = 0; s < samples.count; ++s) {
                const Sample& sample = samples.at[s];
                const Floats profile = mixture.at(sample.x - other.x, sample.y - other.y);
                overlap += sample.value * profile, level += sample.weight * profile;
            }
            entries[pair] = sum(overlap) - mean * sum(level);
        }
    });
}

// `fixed` is the flux for the model's shape and place, and `free` lets them vary. `probe` is the
// flux that a small galaxy takes from the star when both are fitted. `defects` are the mask's bits.
RECORD Result {
    float sky, sky_variance, fixed, fixed_error, free, free_error, xerr, yerr;
    float psf, psf_error, probe, probe_error;
    float chi2, chi2_error, sharpness, blendedness, half_width;
    float signal;  // the mean square of the model over the noise, where `chi2` is taken
    float others;  // the level of the other models under it
    int defects;
};

// The fits stop a little short, and on the side of their first guess. This is one step more.
template <int FREE>
DEVICE void find_errors(Model model, const Samples& samples, Plane<const Blur> table,
                        Result& result) {
    const auto equations = linearise<FREE, 1>(&model, samples.sky.level, samples, table);
    const Solution<FREE + 1> free(equations, 0);
    const auto& m = equations.matrix;
    const Equations<2> held = {
        {{m[FLUX][FLUX]}, {m[FREE][FLUX], m[FREE][FREE]}, {m[FREE + 1][FLUX], m[FREE + 1][FREE]}}};
    const Solution<2> fixed(held, 0);
    result.sky = samples.sky.level + fixed.step[1], result.sky_variance = square(fixed.error(1));
    result.fixed = model.flux + fixed.step[FLUX], result.fixed_error = fixed.error(FLUX);
    result.free_error = free.error(FLUX), result.xerr = free.error(X), result.yerr = free.error(Y);
    result.free = result.fixed +
                  clip(free.step[FLUX] - fixed.step[FLUX], -result.free_error, result.free_error);
}

DEVICE void compare_with_star(Model model, const Samples& samples, Plane<const Blur> table,
                              Result& result) {
    const Equations<3> both = star_and_probe(model, samples, table);
    const auto& m = both.matrix;
    const Solution<3> mixed(both, 0);
    const Solution<2> star({{{m[0][0]}, {m[2][0], m[2][2]}, {m[3][0], m[3][2]}}}, 0);
    result.psf = star.step[FLUX], result.psf_error = star.error(FLUX);
    result.probe = mixed.step[1], result.probe_error = mixed.error(1);
}

constexpr float FOOTPRINT_RADII = 2.0f,
                MOST_FOOTPRINT = 64.0f;  // in half-light radii, and in pixels

// Pixel by pixel, with the pixels' own noise alone.
DEVICE void inspect_footprint(const Scene& scene, Plane<const uint8> mask, Model model,
                              const Mixture& mixture, Result& result) {
    Covariance outline = (galaxy_of(model) + psf_of(model) * 2) * square(FOOTPRINT_RADII);
    outline = outline * minimum(square(MOST_FOOTPRINT) / outline.major(), 1.0f);
    const Covariance inverse = outline.inverse();
    const float core = square(minimum(core_radius(model), 4.7f * psf_sigma(model)));
    const Box box(model.x, model.y, outline, 1);
    Floats pixels = {}, chi2 = {}, signal = {}, others = {}, own = {}, all = {};
    Ints defects = {};
    for (int y = box.top; y <= box.bottom; ++y) {
        for (int x = box.left; x <= box.right; x += LANES) {
            const Floats dx = lane_offsets() + (x - model.x);
            const float dy = y - model.y;
            const Floats w = where(inverse.form(dx, dy) < 1.0f, load(scene.weight, y, x), 0.0f);
            const Floats light = load(scene.models, y, x) * (1 / STEPS_PER_SIGMA);
            const Floats misfit = load(scene.image, y, x) - light - result.sky;
            const Floats mine = model.flux * mixture.at(dx, dy);
            pixels += where(w > 0.0f, filled(1), 0.0f);
            const Floats weight =
                weight_under_light(w, maximum(light, 0.0f), scene.inverse_gain, 0);
            chi2 += weight * square(misfit), signal += weight * square(mine);
            others += where(w > 0.0f, light - mine, 0.0f);
            own += square(mine), all += mine * maximum(light, mine);
            defects |= where(dx * dx + dy * dy <= core, load<Ints>(mask, y, x), 0);
        }
    }
    const float freedom = sum(pixels) - (model.extended ? FREE_ALL : FREE_POINT);
    result.chi2 = freedom > 0 ? sum(chi2) / freedom : not_a_number();
    result.chi2_error = square_root(2 / maximum(freedom, 1.0f));
    result.others = maximum(sum(others), 0.0f) / maximum(sum(pixels), 1.0f);
    result.signal = sum(signal) / sum(pixels);
    result.blendedness = model.flux > 0 ? 1 - sum(own) / sum(all) : not_a_number();
    result.defects = reduce_lanes(defects, [](Ints a, Ints b) { return a | b; });
}

// `sharpness` is the source's light in its central pixel over that of the best star, less one.
DEVICE void inspect_centre(const Scene& scene, Model model, const Mixture& mixture,
                           Result& result) {
    const int y = round_nearest(model.y), x = round_nearest(model.x);
    result.sharpness = not_a_number();
    if (!scene.image.holds(y, x)) return;
    const auto level = [&](const Mixture& of) {
        return in_lane(of.at(filled(x - model.x), y - model.y), 0);
    };
    const float others = scene.models[y][x] / STEPS_PER_SIGMA - model.flux * level(mixture);
    result.others = clip(others, 0.0f, result.others);  // a bright neighbour may spoil either
    if (scene.weight[y][x] == 0 || !(result.psf > 0)) return;
    const float star = result.psf * level(Mixture(reshaped(model, false, 0), scene.table));
    result.sharpness = (scene.image[y][x] - others - result.sky) / star - 1;
}

// The mean radius at which a model falls to half its peak, by bisection; widened by its lobes.
DEVICE float half_width(const Mixture& mixture, float most) {
    const auto at = [&](float radius) {
        Floats value = {};
        ROLLED for (int k = 0; k < mixture.count; ++k) {
            const Mixture::Term& term = mixture.terms[k];
            value += term.height *
                     gaussian(filled(square(radius) * square_root(term.inverse.determinant())));
        }
        return in_lane(value, 0);
    };
    const float half = at(0) / 2;
    float radius = most / 2;
    ROLLED for (int k = 2; k < 14; ++k) radius += (at(radius) > half ? most : -most) / (1 << k);
    return square_root(square(radius) + 0.6931f * square(mixture.lobe_radius()));
}

KERNEL describe(Plane<const float> image, Plane<const float> weight, Plane<const int> drawn,
              float inverse_gain, Plane<const Blur> table, Span<const Model> models,
              Span<const Fit> fits, Plane<const uint8> mask, Span<const int> chosen,
              Span<Result> results) {
    const Scene scene = {image, weight, drawn, inverse_gain, table};
    for_each_item(chosen.size, [&](int item) {
        foresee(scene, models[chosen[minimum(item + 1, int(chosen.size) - 1)]]);
        const int i = chosen[item];
        const Model model = models[i];
        const Mixture mixture(model, table);
        Samples samples(scene, model, fits[i], sampled_radius(model, mixture, fits[i]));
        samples.restore(model, mixture);
        Result result;
        if (model.extended) {
            find_errors<FREE_ALL>(model, samples, table, result);
        } else {
            find_errors<FREE_POINT>(model, samples, table, result);
        }
        compare_with_star(model, samples, table, result);
        inspect_footprint(scene, mask, model, mixture, result);
        inspect_centre(scene, model, mixture, result);
        result.half_width = half_width(mixture, 2 * core_radius(model));
        results[item] = result;
    });
}
