// One pass over raw pixels, which sums up each square cell. It works in double precision, because
// nothing is known yet of the pixels' units or level.

#include "lanes.h"
#include "mask.h"

constexpr int CELL = 32;  // mirrors cells.py
constexpr int ACROSS = CELL / LANES;

RECORD Cell {
    double good;    // how many pixels are usable
    double level;   // the median of the means of 8 x 8 blocks, which ignores small sources
    double noise;   // of a pixel of weight 1
    double weight;  // the mean
    double lowest, peak;
    double at_peak, peak_weight;  // how many pixels are level with the peak, and its own weight
};

// `weight` and `mask` may be empty.
struct Raw {
    RealPlane data;
    Plane<const float> weight;
    Plane<const uint8> mask;
};

struct Sample {
    Doubles value, weight;  // NaN and zero for a bad pixel
};

DEVICE Sample sample(Raw raw, int y, int x) {
    const Doubles value = load(raw.data, y, x), none = {};
    Floats weight = raw.weight.height ? load(raw.weight, y, x) : filled(y < raw.data.height);
    weight = where(x + lane_index() < raw.data.width, weight, 0.0f);
    if (raw.mask.height) weight = where(load<Ints>(raw.mask, y, x) == int(BLANK), 0.0f, weight);
    const Doubles wide = convert<Doubles>(weight);
    const auto good = (value - value == 0.0) & (wide > 0.0) & (wide - wide == 0.0);
    return {where(good, value, none + not_a_number()), where(good, wide, none)};
}

DEVICE double median(double* values, int count) {
    for (int i = 1; i < count; ++i) {
        const double value = values[i];
        int place = i;
        for (; place && values[place - 1] > value; --place) values[place] = values[place - 1];
        values[place] = value;
    }
    return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

DEVICE void measure_level(Raw raw, int top, int left, Cell& cell) {
    double means[ACROSS * ACROSS];
    int blocks = 0;
    const Doubles none = {};
    Doubles weights = none, low = none + 1e308, high = none - 1e308;
    for (int block = 0; block < ACROSS * ACROSS; ++block) {
        Doubles total = none, good = none;
        for (int row = 0; row < LANES; ++row) {
            const Sample pixel =
                sample(raw, top + block / ACROSS * LANES + row, left + block % ACROSS * LANES);
            total += where(pixel.weight > 0.0, pixel.value, none);
            good += where(pixel.weight > 0.0, none + 1.0, none);
            weights += pixel.weight;
            low = minimum(pixel.value, low);
            high = maximum(pixel.value, high);
        }
        const double count = sum(good);
        if (count > 0) means[blocks++] = sum(total) / count;
        cell.good += count;
    }
    if (!blocks) return;
    cell.level = median(means, blocks);
    cell.weight = sum(weights) / cell.good;
    cell.lowest = lowest(low);
    cell.peak = highest(high);
}

// The clipped mean of (a - b - c + d)^2 / 4 over 2 x 2 blocks, which cancels any plane and almost
// all of a source's light.
DEVICE double pixel_variance(Raw raw, int top, int left) {
    constexpr double CLIP = 3.0, CLIPPED_VARIANCE = 0.9707;  // of a Gaussian, once converged
    constexpr int COUNT = ACROSS * (CELL - 1);
    const Doubles none = {};
    Doubles squares[COUNT];
    for (int column = 0; column < ACROSS; ++column) {
        const int x = column * LANES;
        const auto inside = convert<Doubles>(x + lane_index()) < CELL - 1.0;
        Doubles above = none, weight = none;
        for (int row = 0; row < CELL; ++row) {
            const Sample pixel = sample(raw, top + row, left + x);
            const Doubles step = where(inside, pixel.value, none + not_a_number()) -
                                 sample(raw, top + row, left + x + 1).value;
            if (row) squares[(row - 1) * ACROSS + column] = weight * square(above - step) * 0.25;
            above = step;
            weight = pixel.weight;
        }
    }
    double variance = 0;
    for (int iteration = 0; iteration < 5; ++iteration) {
        const double limit = variance > 0 ? CLIP * CLIP * variance : 1e308;
        Doubles total = none, count = none;
        for (int i = 0; i < COUNT; ++i) {
            total += where(squares[i] < limit, squares[i], none);
            count += where(squares[i] < limit, none + 1.0, none);
        }
        const double kept = sum(total);
        if (kept > 0) variance = kept / sum(count) / CLIPPED_VARIANCE;
    }
    return variance;
}

DEVICE void measure_peak(Raw raw, int top, int left, Cell& cell) {
    const double plateau = cell.peak - 0.002 * (cell.peak - cell.level);
    const Doubles none = {};
    Doubles count = none, weight = none;
    for (int i = 0; i < ACROSS * CELL; ++i) {
        const Sample pixel = sample(raw, top + i / ACROSS, left + i % ACROSS * LANES);
        count += where(pixel.value >= plateau, none + 1.0, none);
        weight = maximum(weight, where(pixel.value == cell.peak, pixel.weight, none));
    }
    cell.at_peak = sum(count);
    cell.peak_weight = highest(weight);
}

KERNEL summarise(RealPlane data, Plane<const float> weight, Plane<const uint8> mask,
               Plane<Cell> cells) {
    for_each_item(cells.height * cells.width, [&](int i) {
        const Raw raw = {data, weight, mask};
        const int top = i / cells.width * CELL, left = i % cells.width * CELL;
        Cell cell = {};
        measure_level(raw, top, left, cell);
        cell.noise = square_root(pixel_variance(raw, top, left));
        cell.peak_weight = cell.weight;
        const bool has_source =
            square(cell.peak - cell.level) * cell.weight > square(8 * cell.noise);
        if (has_source) measure_peak(raw, top, left, cell);
        cells.data[i] = cell;
    });
}
