// Bilinear interpolation of a mesh, whose values are at the centres of square cells.

#include "lanes.h"

// A place between two of `count` cells. Beyond the outermost centres, both are the last.
struct Between {
    int before, after;
    float share;
};

DEVICE Between between_cells(float pixel, int cell, int count) {
    const float place = clip((pixel + 0.5f) / cell - 0.5f, 0.0f, count - 1.0f);
    return {int(place), minimum(int(place) + 1, count - 1), place - int(place)};
}

DEVICE float sample(Plane<const float> mesh, int cell, float x, float y) {
    const Between column = between_cells(x, cell, mesh.width);
    const Between row = between_cells(y, cell, mesh.height);
    const auto along = [&](const float* values) {
        const float before = values[column.before];
        return before + column.share * (values[column.after] - before);
    };
    const float before = along(mesh[row.before]);
    return before + row.share * (along(mesh[row.after]) - before);
}

// Which pixels the rows of a mesh stand for, once `stretch_rows` has interpolated them along x.
RECORD RowGrid {
    int cell, first_y;
};

DEVICE Floats interpolate(Plane<const float> rows, RowGrid grid, int y, int x) {
    const Between at = between_cells(grid.first_y + y, grid.cell, rows.height);
    const Floats before = load(rows, at.before, x);
    return before + at.share * (load(rows, at.after, x) - before);
}
