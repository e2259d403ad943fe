// One pass over raw pixels, which gives the level along each column and row, and a binned image.

#include "median.h"

constexpr int BLOCKS = 8, RUN = BLOCKS * LANES;  // mirrors profiles.py

RECORD Levels {
    double level, per_noise;
    double lowest, highest;  // of the usable pixels, in units of the noise
};

// Pixels in units of the noise, or their sum; and how many of them are good.
struct Sum {
    Floats light, count;
};

DEVICE Sum sample(RealPlane data, Plane<const float> weight, Levels to, bool has_fill, int y,
                  int x) {
    const Floats value = convert<Floats>((load(data, y, x) - to.level) * to.per_noise);
    Mask good = (value > float(to.lowest)) & (value < float(to.highest)) &
                (x + lane_index() < (y < data.height ? data.width : 0));
    if (weight.height) good &= load(weight, y, x) > 0.0f;
    if (has_fill) {
        const auto differs = [&](int dy, int dx) {
            return convert<Floats>(load(data, y + dy, x + dx) - load(data, y, x)) != 0.0f;
        };
        good &= (differs(0, 1) & differs(0, -1)) | (differs(1, 0) & differs(-1, 0));
    }
    return {where(good, value, 0.0f), where(good, filled(1), 0.0f)};
}

// Lane k has the sum over the lanes of `rows[k]`.
DEVICE Floats row_sums(const Floats (&rows)[LANES]) {
    return pair_sums(pair_sums(pair_sums(rows[0], rows[1]), pair_sums(rows[2], rows[3])),
                     pair_sums(pair_sums(rows[4], rows[5]), pair_sums(rows[6], rows[7])));
}

// Of the blocks' means; NaN if most have no pixels.
DEVICE Floats median(const Sum (&blocks)[BLOCKS]) {
    Median<BLOCKS> means;
    for (int k = 0; k < BLOCKS; ++k) {
        means.insert(k, blocks[k].light / maximum(blocks[k].count, 1.0f), blocks[k].count > 0.0f);
    }
    return where(means.known < BLOCKS / 2.0f, filled(not_a_number()), means.value());
}

// An item is a square of RUN pixels. `rows` is transposed, so that it is laid out as `columns` is.
// With `has_fill`, patches of one value are left out. `weight` may be empty.
KERNEL measure_profiles(RealPlane data, Plane<const float> weight, Levels to, int has_fill,
                      Plane<float> columns, Plane<float> rows, Plane<float> binned) {
    for_each_item(columns.height * rows.height, [&](int item) {
        const int down = item / rows.height, across = item % rows.height;
        Sum by_column[BLOCKS][BLOCKS], by_row[BLOCKS];
        ROLLED for (int i = 0; i < BLOCKS; ++i) {
            const int top = down * RUN + i * LANES;
            Floats lights[BLOCKS], counts[BLOCKS];
            ROLLED for (int j = 0; j < BLOCKS; ++j) {
                const int left = across * RUN + j * LANES;
                Floats light[LANES], count[LANES];
                lights[j] = counts[j] = Floats{};
                UNROLLED for (int k = 0; k < LANES; ++k) {
                    const Sum pixel = sample(data, weight, to, has_fill, top + k, left);
                    lights[j] += light[k] = pixel.light;
                    counts[j] += count[k] = pixel.count;
                }
                by_column[j][i] = {lights[j], counts[j]};
                by_row[j] = {row_sums(light), row_sums(count)};
            }
            if (top >= data.height) continue;
            store(rows, across, top, median(by_row));
            const Floats count = row_sums(counts), mean = row_sums(lights) / maximum(count, 1.0f);
            store(binned, top / LANES, across * BLOCKS,
                  where(count > RUN / 2.0f, mean, filled(not_a_number())));
        }
        ROLLED for (int j = 0; j < BLOCKS; ++j) {
            const int left = across * RUN + j * LANES;
            if (left < data.width) store(columns, down, left, median(by_column[j]));
        }
    });
}
