// Moments of the light in an elliptical Gaussian window.

#include "lanes.h"

struct Covariance {
    float xx, xy, yy;

    DEVICE float determinant() const { return xx * yy - xy * xy; }

    DEVICE Covariance inverse() const {
        const float scale = 1 / determinant();
        return {yy * scale, -xy * scale, xx * scale};
    }

    // The variance along the major axis.
    DEVICE float major() const {
        return (xx + yy) / 2 + square_root(square(xx - yy) / 4 + xy * xy);
    }

    DEVICE Covariance operator*(float scale) const { return {xx * scale, xy * scale, yy * scale}; }
    DEVICE Covariance operator+(Covariance c) const { return {xx + c.xx, xy + c.xy, yy + c.yy}; }

    // For an inverse: the squared distance, in sigmas.
    template <class X, class Y>
    DEVICE X form(X dx, Y dy) const {
        return dx * (xx * dx + 2 * xy * dy) + yy * dy * dy;
    }
};

// Of this mean radius, where e1 and e2 are (a/b - b/a)/2 times cos and sin of twice its angle.
DEVICE Covariance ellipse(float radius, float e1, float e2) {
    const float mean = square_root(1 + square(e1) + square(e2));
    return Covariance{mean + e1, e2, mean - e1} * square(radius);
}

// The rows and columns that hold an ellipse of this many sigmas.
struct Box {
    int left, right, top, bottom;  // inclusive

    DEVICE Box(float x, float y, Covariance shape, float sigmas)
        : left(round_nearest(x - sigmas * square_root(shape.xx))),
          right(round_nearest(x + sigmas * square_root(shape.xx))),
          top(round_nearest(y - sigmas * square_root(shape.yy))),
          bottom(round_nearest(y + sigmas * square_root(shape.yy))) {}
};

struct Moments {
    float light, dx, dy;  // the windowed sum, and its centroid from the window's centre
    Covariance spread;
    float masked;  // the window's sum over the pixels that were not usable
};

struct Pixels {
    Floats light;
    Mask usable;
};

// `read(y, x)` gives the `Pixels` from (x, y) to the right.
template <class Read>
DEVICE Moments windowed_moments(Read read, float x, float y, Covariance window, float sigmas) {
    const Box box(x, y, window, sigmas);
    const Covariance inverse = window.inverse();
    Floats light = {}, sx = {}, sy = {}, sxx = {}, sxy = {}, syy = {}, masked = {};
    for (int row = box.top; row <= box.bottom; ++row) {
        for (int column = box.left; column <= box.right; column += LANES) {
            const Floats dx = lane_offsets() + (column - x);
            const float dy = row - y;
            const Floats q = inverse.form(dx, dy);
            const Floats weight = where(q < square(sigmas), gaussian(q), 0.0f);
            const Pixels pixels = read(row, column);
            const Floats value = weight * pixels.light;
            masked += where(pixels.usable, 0.0f, weight);
            light += value;
            sx += value * dx;
            sy += value * dy;
            sxx += value * dx * dx;
            sxy += value * dx * dy;
            syy += value * dy * dy;
        }
    }
    const float total = sum(light), scale = total > 0 ? 1 / total : 0;
    const float dx = sum(sx) * scale, dy = sum(sy) * scale;
    const Covariance spread = {sum(sxx) * scale - dx * dx, sum(sxy) * scale - dx * dy,
                               sum(syy) * scale - dy * dy};
    return {total, dx, dy, spread, sum(masked)};
}
