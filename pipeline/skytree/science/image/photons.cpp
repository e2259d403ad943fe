// Where photons are sparse, the share of empty pixels gives the sky.

#include "lanes.h"

constexpr int CELL = 32;  // mirrors cells.py
constexpr int ACROSS = CELL / LANES, BLOCKS = ACROSS * ACROSS;

// The counts are of a cell's blocks of 8 x 8 pixels, without those that hold a source.
RECORD Counts {
    double photon;                 // the least that any pixel is above the floor; zero if none is
    double pixels, some, several;  // those that are good, with a photon, and with two or more
};

// `weight` may be empty.
KERNEL count_photons(RealPlane data, Plane<const float> weight, double floor, Plane<Counts> cells) {
    for_each_item(cells.height * cells.width, [&](int i) {
        const Doubles none = {};
        const auto light = [&](int block, int row) {  // NaN for a bad pixel
            const int y = i / cells.width * CELL + block / ACROSS * LANES + row;
            const int x = i % cells.width * CELL + block % ACROSS * LANES;
            Mask good = x + lane_index() < (y < data.height ? data.width : 0);
            if (weight.height) good &= load(weight, y, x) > 0.0f;
            return load(data, y, x) - floor +
                   convert<Doubles>(where(good, 0.0f, filled(not_a_number())));
        };
        const auto count_over = [&](int block, double level) {
            Doubles count = none;
            ROLLED for (int row = 0; row < LANES; ++row) {
                count += where(light(block, row) > level, none + 1.0, none);
            }
            return sum(count);
        };
        Doubles least = none + 1e300;
        ROLLED for (int k = 0; k < BLOCKS * LANES; ++k) {
            const Doubles value = light(k / LANES, k % LANES);
            least = where(value > 0.0, minimum(value, least), least);
        }
        const double photon = lowest(least) < 1e300 ? lowest(least) : 0;
        double pixels[BLOCKS], some[BLOCKS];
        ROLLED for (int k = 0; k < BLOCKS; ++k) {
            pixels[k] = count_over(k, -1e300), some[k] = count_over(k, 0);
        }
        // Each pass drops the blocks that are over three sigmas above the mean of the rest.
        Counts kept = {photon, 1, 1, 0};
        ROLLED for (int passes = 6; passes--;) {
            const double share = kept.some / maximum(kept.pixels, 1.0);
            kept = {photon, 0, 0, 0};
            ROLLED for (int k = 0; k < BLOCKS; ++k) {
                const double expected = share * pixels[k];
                if (some[k] > expected + 3 * square_root(expected * (1 - share)) + 1.5) continue;
                kept.pixels += pixels[k], kept.some += some[k];
                if (!passes) kept.several += count_over(k, 1.5 * photon);
            }
        }
        cells.data[i] = kept;
    });
}
