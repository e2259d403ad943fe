// A source's model: the PSF, or a Sersic profile blurred by it, as a short sum of Gaussians.

#include "../psf/moments.h"

// A fit frees the first 1, 3 or 7 fields. The size is the mean half-light radius over the sigma of
// the PSF's core, whose covariance here comes last.
RECORD Model {
    float flux, x, y, log_size, e1, e2, log_index;
    int extended;
    float psf_xx, psf_xy, psf_yy;
};

// One Gaussian's share of the light. Its covariance is these multiples of the galaxy's and the
// PSF's.
RECORD Blur {
    float share, galaxy, psf;
};

// The table of `Blur`s, as mixtures.py lays it out.
constexpr int POINT_TERMS = 5, FEW = 6, MANY = 12, FIRST_LARGE = 13, SIZES = 26, INDICES = 12;
constexpr float LEAST_LOG_SIZE = -3.1f, SIZE_STEP = 0.35f;
constexpr float LEAST_LOG_INDEX = -0.69314718f, MOST_LOG_INDEX = 1.79175947f;
constexpr float INDEX_STEP = (MOST_LOG_INDEX - LEAST_LOG_INDEX) / (INDICES - 1);

// The image of all the models is in fixed point, so that it does not depend on the order of
// drawing.
inline constexpr float STEPS_PER_SIGMA = 128;  // mirrors render.py
inline constexpr float MOST_REACH = 512;  // pixels

DEVICE Covariance psf_of(Model model) { return {model.psf_xx, model.psf_xy, model.psf_yy}; }

DEVICE float psf_sigma(Model model) {
    return square_root(square_root(psf_of(model).determinant()));
}

// The mean half-light radius before the PSF blurs it; zero for a point.
DEVICE float mean_radius(Model model) {
    return model.extended ? exponential(model.log_size) * psf_sigma(model) : 0;
}

DEVICE Covariance galaxy_of(Model model) { return ellipse(mean_radius(model), model.e1, model.e2); }

// About the half-light radius along the major axis, as seen.
DEVICE float core_radius(Model model) {
    return square_root(galaxy_of(model).major() + 2 * psf_of(model).major());
}

DEVICE Blur between(Blur a, Blur b, float t) {
    return {a.share + t * (b.share - a.share), a.galaxy + t * (b.galaxy - a.galaxy),
            a.psf + t * (b.psf - a.psf)};
}

// One copy of a model's Gaussians, off its centre. Most PSFs have one alone, with no offset.
struct Lobe {
    float share, dx, dy;
};

// Of a model of unit flux.
struct Mixture {
    struct Term {
        Covariance covariance, inverse;
        float height;
        Blur blur, by_index;  // the second is the slope of the first against the log of the index
    };

    int count, lobe_count;
    Term terms[MANY];
    const Blur* lobes;  // the table's last row: share, dx and dy in `sigma`s, up to a share of zero
    float sigma;

    DEVICE Mixture() : count(0), lobe_count(0) {}

    DEVICE Mixture(Model model, Plane<const Blur> table) { describe(model, table); }

    DEVICE void describe(Model model, Plane<const Blur> table) {
        const float size =
            clip((model.log_size - LEAST_LOG_SIZE) / SIZE_STEP, 0.0f, SIZES - 1.001f);
        const float index =
            clip((model.log_index - LEAST_LOG_INDEX) / INDEX_STEP, 0.0f, INDICES - 1.001f);
        const int first = size < FIRST_LARGE ? 0 : FEW, row = 1 + int(size) * INDICES + int(index);
        const Covariance galaxy = galaxy_of(model), psf = psf_of(model);
        lobes = table[table.height - 1], sigma = psf_sigma(model);
        for (lobe_count = 1; lobes[lobe_count].share > 0;) ++lobe_count;
        count = !model.extended ? POINT_TERMS : first ? MANY : FEW;
        ROLLED for (int k = 0; k < count; ++k) {
            Term& term = terms[k];
            if (model.extended) {
                const auto at_index = [&](int r) {
                    return between(table[r][first + k], table[r + INDICES][first + k],
                                   size - int(size));
                };
                const Blur low = at_index(row), high = at_index(row + 1);
                term.blur = between(low, high, index - int(index));
                term.by_index = {(high.share - low.share) * (1 / INDEX_STEP),
                                 (high.galaxy - low.galaxy) * (1 / INDEX_STEP),
                                 (high.psf - low.psf) * (1 / INDEX_STEP)};
            } else {
                term.blur = table[0][k];
            }
            term.covariance = galaxy * term.blur.galaxy + psf * term.blur.psf;
            term.inverse = term.covariance.inverse();
            term.height = term.blur.share * square_root(term.inverse.determinant()) * 0.15915494f;
        }
    }

    DEVICE Lobe lobe(int j) const {
        return {lobes[j].share, sigma * lobes[j].galaxy, sigma * lobes[j].psf};
    }

    // The root mean square of the lobes' offsets.
    DEVICE float lobe_radius() const {
        float squared = 0;
        ROLLED for (int j = 0; j < lobe_count; ++j) {
            squared += lobe(j).share * (square(lobe(j).dx) + square(lobe(j).dy));
        }
        return square_root(squared);
    }

    template <class Offset>
    DEVICE Floats at(Floats dx, Offset dy) const {
        Floats value = {};
        ROLLED for (int j = 0; j < lobe_count; ++j) {
            const Lobe copy = lobe(j);
            const Floats x = dx - copy.dx;
            const Offset y = dy - copy.dy;
            ROLLED for (int k = 0; k < count; ++k) {
                value += copy.share * terms[k].height * gaussian(terms[k].inverse.form(x, y));
            }
        }
        return value;
    }

    // The square of the sigmas at which one of its Gaussians falls to this level.
    DEVICE float falls_to(int k, float level) const {
        return 2 * logarithm(maximum(terms[k].height / level, 1.0f));
    }

    // How far it stays above this level.
    DEVICE float reach(float level) const {
        float squared = 0;
        ROLLED for (int k = 0; k < count; ++k) {
            squared = maximum(squared, terms[k].covariance.major() * falls_to(k, level));
        }
        return square_root(squared) + lobe_radius();
    }
};

// A pixel's inverse variance with the photons of some light, and with a share of it as error.
// Negative light is all error: no star has any, though a PSF's noise or its ringing may.
DEVICE Floats weight_under_light(Floats weight, Floats light, float inverse_gain, float error) {
    constexpr float SHARED = 9;  // pixels, over which that error does not average out
    const Floats by_light =
        where(light < 0.0f, SHARED * light, inverse_gain + square(error) * light);
    return weight / (1.0f + weight * light * by_light);
}
