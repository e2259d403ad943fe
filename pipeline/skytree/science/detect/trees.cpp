#include "../image/mesh.h"

// A tree gives everything below a saddle to the higher branch. Here each such pixel goes to the
// branch that it reaches by steepest ascent. `saddles` is the highest on each label's branch.
KERNEL share_slopes(Plane<const float> significance, Plane<const int> labels,
                  Span<const float> saddles, Plane<int> shared) {
    for_each_vector(labels.height, labels.width, [&](int start_y, int start_x) {
        Ints result = load<Ints>(labels, start_y, start_x);
        Mask low = result > 0;
        if (any(low)) low &= load(significance, start_y, start_x) <= gather(saddles.data, result);
        for_each_lane(low, [&](int lane) {
            int y = start_y, x = start_x + lane;
            for (float level = significance[y][x]; level <= saddles[labels[y][x]];) {
                int best = 4;
                for (int k = 0; k < 9; ++k) {
                    const int row = y + k / 3 - 1, column = x + k % 3 - 1;
                    if (significance.holds(row, column) && significance[row][column] > level) {
                        level = significance[row][column];
                        best = k;
                    }
                }
                if (best == 4) break;
                y += best / 3 - 1;
                x += best % 3 - 1;
            }
            set_lane(result, lane, labels[y][x]);
        });
        store(shared, start_y, start_x, result);
    });
}

RECORD Point {
    float x, y;
};

// What one scale shows at a point. `median` and `under` are levels of a pixel.
RECORD Probe {
    int branch;  // -1 for none
    float significance, root_weight, median, under;
};

KERNEL probe(Plane<const int> labels, Plane<const float> significance, Plane<const float> weight,
           int binning, Plane<const float> median, Plane<const float> under, int cell,
           Span<const Point> points, Span<Probe> probes) {
    for_each_point(points.size, [&](int i) {
        const float x = points[i].x, y = points[i].y;
        const int column = clip(int((x + 0.5f) / binning), 0, labels.width - 1);
        const int row = clip(int((y + 0.5f) / binning), 0, labels.height - 1);
        probes[i] = {labels[row][column] - 1, sample(significance, binning, x, y),
                     square_root(weight[row][column]), sample(median, cell, x, y),
                     sample(under, cell, x, y)};
    });
}

// For each label: how many pixels it has, and their sums of x, y, xx, xy and yy.
KERNEL sum_moments(Plane<const int> labels, Plane<int64> sums) {
    for_each_vector(labels.height, labels.width, [&](int y, int x) {
        Ints left = load<Ints>(labels, y, x);
        while (any(left > 0)) {
            const int label = highest(left);
            const Ints chosen = where(left == label, Ints{} + 1, 0), dx = chosen * lane_index();
            const int64 count = sum(chosen), offsets = sum(dx), squares = sum(dx * dx);
            const int64 along = count * x + offsets;
            const int64 terms[] = {
                count, along, count * y, (along + offsets) * x + squares, along * y, count * y * y};
            for_each_lane(lane_index() == 0, [&](int) {
                for (int k = 0; k < 6; ++k) add_atomically(&sums[label - 1][k], terms[k]);
            });
            left = where(left == label, 0, left);
        }
    });
}
