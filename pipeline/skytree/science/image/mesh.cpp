#include "mesh.h"

// `cell` is a power of two.
KERNEL stretch_rows(Plane<const float> mesh, int cell, int first_x, Plane<float> rows) {
    const float per_cell = 1.0f / cell, last = mesh.width - 1;
    for_each_vector(rows.height, rows.width, [&](int y, int x) {
        const Floats place =
            clip((lane_offsets() + (first_x + x + 0.5f)) * per_cell - 0.5f, 0.0f, last);
        const Ints left = convert<Ints>(place);
        const int first = int(clip((first_x + x + 0.5f) * per_cell - 0.5f, 0.0f, last));
        const Floats before = take_lanes(load(mesh, y, first), left - first);
        const Floats after = take_lanes(load(mesh, y, first + 1), left - first);
        store(rows, y, x, before + (place - convert<Floats>(left)) * (after - before));
    });
}

KERNEL stretch_columns(Plane<const float> rows, RowGrid grid, Plane<float> plane) {
    for_each_vector(plane.height, plane.width,
                    [&](int y, int x) { store(plane, y, x, interpolate(rows, grid, y, x)); });
}

// `points` has a row of x and a row of y.
KERNEL sample_mesh(Plane<const float> mesh, int cell, Plane<const float> points,
                 Plane<float> values) {
    for_each_point(points.width,
                   [&](int i) { values[0][i] = sample(mesh, cell, points[0][i], points[1][i]); });
}

KERNEL halve(Plane<const float> value, Plane<const float> weight, Plane<float> half_value,
           Plane<float> half_weight) {
    for_each_vector(half_value.height, half_value.width, [&](int y, int x) {
        Floats light[2], total[2];
        for (int side = 0; side < 2; ++side) {
            const int left = 2 * x + side * LANES;
            const Floats above = load(weight, 2 * y, left), below = load(weight, 2 * y + 1, left);
            light[side] = load(value, 2 * y, left) * above + load(value, 2 * y + 1, left) * below;
            total[side] = above + below;
        }
        const Floats both = pair_sums(total[0], total[1]);
        store(half_value, y, x, pair_sums(light[0], light[1]) / maximum(both, 1e-30f));
        store(half_weight, y, x, both);
    });
}

template <class Index>
DEVICE Index mirrored(Index index, int length) {
    index = absolute(index);
    return maximum(minimum(index, 2 * length - 2 - index), 0);
}

DEVICE Floats load_mirrored(Plane<const float> plane, int y, int x) {
    y = mirrored(y, plane.height);
    if (x >= 0 && x <= plane.width - LANES) return load(plane, y, x);
    return gather(plane[y], mirrored(x + lane_index(), plane.width));
}

DEVICE void order(Floats& low, Floats& high) {
    const Floats least = minimum(low, high);
    high = maximum(low, high);
    low = least;
}

// The median of each 5 x 5 cells, by forgetful selection: of any 14 of them, neither the least nor
// the greatest can be it. An empty cell counts as the one in the middle.
KERNEL running_median(Plane<const float> value, Plane<const float> weight, Plane<float> median) {
    for_each_vector(median.height, median.width, [&](int y, int x) {
        const Floats middle = load(value, y, x);
        const auto cell = [&](int k) {
            const int row = y + k / 5 - 2, column = x + k % 5 - 2;
            return where(load_mirrored(weight, row, column) > 0.0f,
                         load_mirrored(value, row, column), middle);
        };
        constexpr int LAST = 13;
        Floats held[LAST + 1];
        UNROLLED for (int k = 0; k < LAST; ++k) held[k] = cell(k);
        UNROLLED for (int first = 0; first <= LAST - 2; ++first) {
            held[LAST] = cell(LAST + first);
            const int count = LAST + 1 - first, half = (count + 1) / 2;
            UNROLLED for (int k = 0; k < count / 2; ++k) order(held[first + k], held[LAST - k]);
            UNROLLED for (int k = 1; k < half; ++k) order(held[first], held[first + k]);
            UNROLLED for (int k = 1; k < half; ++k) order(held[LAST - k], held[LAST]);
        }
        store(median, y, x, held[LAST - 1]);
    });
}

KERNEL running_mean(Plane<const float> value, Plane<float> mean) {
    for_each_vector(mean.height, mean.width, [&](int y, int x) {
        Floats total = {};
        for (int k = 0; k < 9; ++k) total += load_mirrored(value, y + k / 3 - 1, x + k % 3 - 1);
        store(mean, y, x, total / 9.0f);
    });
}
