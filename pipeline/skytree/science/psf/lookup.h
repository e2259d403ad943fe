// A look-up table of the PSF, as lookup.py lays it out.

#include "lanes.h"

// A window's pixel (x, y) is at (x + left) * per_column and (y + top) * per_row among the nodes.
// A galaxy of `blurring_size`, in the PSF's sigmas, has lost most of the table's detail.
RECORD Layout {
    int oversampling, reach, rows, columns;
    float left, top, per_column, per_row, blurring_size, edge;
};

struct Lookup {
    Plane<const float> samples;
    Span<const float> ceilings;
    Layout layout;

    // How far it stays above this level.
    DEVICE int reach(float level) const {
        int radius = 0;
        while (radius < layout.reach && ceilings[radius] > level) ++radius;
        return radius;
    }
};

// The table as a star at one place sees it. All its pixels lie alike between the samples, so their
// light is one weighted sum of rows.
struct PlacedLookup {
    int count;
    const float* taps[16];
    float weights[16];
    int column, row;
    int64 stride;

    DEVICE PlacedLookup(const Lookup& table, float x, float y)
        : count(0), column(round_down(x)), row(round_down(y)) {
        const Layout at = table.layout;
        const int step = at.oversampling, phase_width = table.samples.width / step;
        const int node_height = table.samples.height / (at.rows * at.columns);
        const float places[] = {clip((x + at.left) * at.per_column, 0.0f, at.columns - 1.0f),
                                clip((y + at.top) * at.per_row, 0.0f, at.rows - 1.0f),
                                (at.reach + LANES - (x - column)) * step,
                                (at.reach + 1 - (y - row)) * step};
        stride = int64(step) * table.samples.width;
        ROLLED for (int corner = 0; corner < 16; ++corner) {
            int index[4];
            float weight = 1;
            UNROLLED for (int axis = 0; axis < 4; ++axis) {
                index[axis] = int(places[axis]) + (corner >> axis & 1);
                weight *= 1 - absolute(places[axis] - index[axis]);
            }
            if (weight <= 0) continue;
            const int node = index[1] * at.columns + index[0];
            taps[count] = table.samples[node * node_height + index[3]] +
                          index[2] % step * phase_width + index[2] / step;
            weights[count++] = weight;
        }
    }

    // From (x, y) to the right. That pixel must lie within the table's reach.
    DEVICE Floats at(int y, int x) const {
        const int64 offset = (y - row) * stride + (x - column);
        Floats value = {};
        ROLLED for (int k = 0; k < count; ++k) {
            value += weights[k] * load_lanes<Floats>(taps[k] + offset, 0, LANES);
        }
        return value;
    }
};
