// Which branches are listed, and what their rows hold, on the host and on the card alike.
//
// Both take each pixel above the ground for a node of the canonical tree. A pixel that is not a
// representative is then a leaf: either the first of a regional maximum, or a branch whose saddle
// has its own key, which is never listed. A branch that is listed joins one that is listed too.

#include "arrays.h"

// Mirrors backend.Query.
RECORD Query {
    double min_peak, min_contrast, base;
    int64 keep_islands, ground_key, pixels, scale, offset;
};

enum Scale { INTEGERS, FLOATS, RANKS };  // mirrors keys.py

// The table has a row of doubles for each of these, and from AREA_AT on for each fraction.
// Mirrors backend.BRANCH_COLUMNS.
enum Column { PEAK_PIXEL, PEAK_KEY, LOWEST_PIXEL, PARENT, PEAK, SADDLE, CONTRAST, AREA, AREA_AT };

[[maybe_unused]] constexpr int64 ISLAND = -1;  // in place of a saddle's key

struct Branch {
    int peak_pixel, lowest_pixel, area;
    int parent;  // a row
    int64 peak_key, saddle_key;
};

DEVICE double float_of_key(uint32 key) {
    constexpr uint32 SIGN = 0x80000000, SMALLEST_NORMAL = 0x00800000;
    const union {
        uint32 bits;
        float value;
    } number = {key & SIGN ? key ^ SIGN : ~key};
    const int magnitude = number.bits & ~SIGN;
    if (magnitude >= int(SMALLEST_NORMAL)) return number.value;
    return (key & SIGN ? magnitude : -magnitude) * 0x1p-149;  // a card's cast would give 0
}

struct Question {
    Query query;
    const double* levels;  // of RANKS

    DEVICE double height(int64 key) const {
        if (key == ISLAND) return query.base;
        const double level = query.scale == FLOATS  ? float_of_key(uint32(key + query.offset))
                             : query.scale == RANKS ? levels[key]
                                                    : double(key + query.offset);
        return level == level ? level : query.base;  // an image of NaN alone
    }

    DEVICE double contrast(int64 peak_key, int64 saddle_key) const {
        const double peak = height(peak_key), saddle = height(saddle_key);
        return peak == saddle ? 0 : peak - saddle;
    }

    DEVICE bool lists(int64 peak_key, int64 saddle_key) const {
        if (peak_key == saddle_key || !(height(peak_key) >= query.min_peak)) return false;
        return (saddle_key == ISLAND && query.keep_islands) ||
               contrast(peak_key, saddle_key) >= query.min_contrast;
    }

    // Under each fraction this writes its *cut*: the level at which the area is still to be found.
    DEVICE void write(Branch branch, const double* fractions, Plane<double> table, int row) const {
        const double peak = height(branch.peak_key);
        table[PEAK_PIXEL][row] = branch.peak_pixel;
        table[PEAK_KEY][row] = double(branch.peak_key);
        table[LOWEST_PIXEL][row] = branch.lowest_pixel;
        table[PARENT][row] = branch.parent;
        table[PEAK][row] = peak;
        table[SADDLE][row] = height(branch.saddle_key);
        table[CONTRAST][row] = contrast(branch.peak_key, branch.saddle_key);
        table[AREA][row] = branch.area;
        for (int i = 0; i < table.height - AREA_AT; ++i) {
            table[AREA_AT + i][row] = fractions[i] == 0 ? 0 : peak * fractions[i];
        }
    }

    // `climb()` gives the area of the peak's lowest ancestor that is not below the cut.
    template <class Climb>
    DEVICE double area_at(double cut, double peak, Climb climb) const {
        if (!(cut <= peak)) return 0;
        return cut <= query.base ? double(query.pixels) : double(climb());
    }
};
