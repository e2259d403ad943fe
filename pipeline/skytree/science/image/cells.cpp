// One pass over raw pixels, which sums up each square cell. It works in double precision, because
// nothing is known yet of the pixels' units or level.

#include "lanes.h"
#include "mask.h"

constexpr int CELL = 32;  // mirrors cells.py
constexpr int ACROSS = CELL / LANES;

RECORD Cell {
    double good;    // how many pixels are usable
    double flat;    // how many 2 x 2 blocks do not change along their rows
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
    Doubles value;  // NaN for a bad pixel
    Floats weight;  // zero for one
};

// Masks of doubles are slow on a CPU, so a bad pixel is marked by adding NaN.
DEVICE Sample sample(Raw raw, int y, int x) {
    const Doubles value = load(raw.data, y, x);
    const Floats weight = raw.weight.height ? load(raw.weight, y, x) : filled(y < raw.data.height);
    Mask good = (x + lane_index() < raw.data.width) & (weight > 0.0f) &
                (convert<Floats>(value - value) + (weight - weight) == 0.0f);
    if (raw.mask.height) good &= load<Ints>(raw.mask, y, x) != int(BLANK);
    return {value + convert<Doubles>(where(good, 0.0f, filled(not_a_number()))),
            where(good, weight, 0.0f)};
}

DEVICE void prefetch_pixel(Raw raw, int y, int x) {
    prefetch(raw.data.as<float>().data + ((int64(y) * raw.data.width + x) << raw.data.is_double));
    if (raw.weight.height) prefetch(raw.weight[y] + x);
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

// Of 2 x 2 blocks, each one's (a - b - c + d)^2 / 4, which cancels any plane and almost all of a
// source's light. NaN where a block has a bad pixel.
typedef Doubles Squares[CELL][ACROSS];

// One pass over the pixels gives the cell's levels, and the squares that give its noise.
DEVICE void read_cell(Raw raw, int top, int left, Cell& cell, Squares& squares) {
    const Doubles none = {};
    double means[ACROSS * ACROSS];
    int blocks = 0;
    Doubles weights = none, flat = none, low = none + 1e308, high = none - 1e308;
    ROLLED for (int column = 0; column < ACROSS; ++column) {
        const int x = column * LANES;
        const Doubles beyond =
            convert<Doubles>(where(x + lane_index() < CELL - 1, 0.0f, filled(not_a_number())));
        Doubles above = none + not_a_number(), weight = none, total = none;
        Floats good = {};
        ROLLED for (int row = 0; row < CELL; ++row) {
            prefetch_pixel(raw, top + row, left + x + CELL);
            const Sample pixel = sample(raw, top + row, left + x);
            const Doubles step = pixel.value + beyond - sample(raw, top + row, left + x + 1).value;
            squares[row][column] = weight * square(above - step) * 0.25;
            flat += where(square(above) + square(step) == 0.0, none + 1.0, none);
            above = step;
            weights += weight = convert<Doubles>(pixel.weight);
            total += where(pixel.value == pixel.value, pixel.value, none);
            good += where(pixel.weight > 0.0f, filled(1), 0.0f);
            low = minimum(pixel.value, low);
            high = maximum(pixel.value, high);
            if (row % LANES < LANES - 1) continue;
            const float count = sum(good);
            if (count > 0) means[blocks++] = sum(total) / count;
            cell.good += count;
            total = none, good = Floats{};
        }
    }
    if (!blocks) return;
    cell.level = median(means, blocks);
    cell.weight = sum(weights) / cell.good;
    cell.flat = sum(flat);
    cell.lowest = lowest(low);
    cell.peak = highest(high);
}

DEVICE double clipped_mean(const Squares& squares) {
    constexpr double CLIP = 3.0, CLIPPED_VARIANCE = 0.9707;  // of a Gaussian, once converged
    const Doubles none = {};
    double variance = 0, before = 0;
    // Among crowded stars it takes many passes to get down to the sky.
    ROLLED for (int pass = 0; pass < 30; ++pass) {
        if (pass >= 5 && !(variance < 0.97 * before)) break;
        before = variance;
        const double limit = variance > 0 ? CLIP * CLIP * variance : 1e308;
        Doubles total = none, count = none;
        ROLLED for (int row = 1; row < CELL; ++row) {
            UNROLLED for (const Doubles& value : squares[row]) {
                total += where(value < limit, value, none);
                count += where(value < limit, none + 1.0, none);
            }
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
    ROLLED for (int i = 0; i < ACROSS * CELL; ++i) {
        const Sample pixel = sample(raw, top + i / ACROSS, left + i % ACROSS * LANES);
        count += where(pixel.value >= plateau, none + 1.0, none);
        weight =
            maximum(weight, where(pixel.value == cell.peak, convert<Doubles>(pixel.weight), none));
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
        Squares squares;
        read_cell(raw, top, left, cell, squares);
        cell.noise = square_root(clipped_mean(squares));
        cell.peak_weight = cell.weight;
        const bool has_source =
            square(cell.peak - cell.level) * cell.weight > square(8 * cell.noise);
        if (has_source) measure_peak(raw, top, left, cell);
        cells.data[i] = cell;
    });
}
