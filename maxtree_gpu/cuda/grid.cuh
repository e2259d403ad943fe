// Tiles, neighbours, and which edges a tree needs. An image is a volume one pixel deep.

#include "common.cuh"

// Mirrors plan.Grid.
struct Grid {
    int depth, height, width;
    int tile_depth, tile_height, tile_width;  // powers of two
    int column_height;                        // divides tile_height
    int diagonals, pruned, by_cas;
};

struct Point {
    int z, y, x;
};

__device__ inline Point operator+(Point a, Point b) { return {a.z + b.z, a.y + b.y, a.x + b.x}; }

__device__ inline Point image_shape(Grid grid) { return {grid.depth, grid.height, grid.width}; }

__device__ inline Point tile_shape(Grid grid) {
    return {grid.tile_depth, grid.tile_height, grid.tile_width};
}

__device__ inline int tile_size(Grid grid) {
    return grid.tile_depth * grid.tile_height * grid.tile_width;
}

__device__ inline bool is_inside(Point at, Point shape) {
    return at.z < shape.z && at.y < shape.y && at.x < shape.x;
}

__device__ inline int ravel(Point at, Point shape) {
    return (at.z * shape.y + at.y) * shape.x + at.x;
}

__device__ inline Point unravel(int index, Point shape) {
    const int row = index / shape.x;
    return {row / shape.y, row % shape.y, index % shape.x};
}

// The same within a tile, whose sides need no division.
__device__ inline Point unravel_in_tile(int local, Grid grid) {
    const int row = local >> __popc(grid.tile_width - 1);
    return {row >> __popc(grid.tile_height - 1), row & (grid.tile_height - 1),
            local & (grid.tile_width - 1)};
}

__device__ inline Point place_in_tile(Point at, Grid grid) {
    return {at.z & (grid.tile_depth - 1), at.y & (grid.tile_height - 1),
            at.x & (grid.tile_width - 1)};
}

__device__ inline Point tile_origin(int tile, Grid grid) {
    const Point tiles = {0, (grid.height - 1) / grid.tile_height + 1,
                         (grid.width - 1) / grid.tile_width + 1};
    const Point at = unravel(tile, tiles);
    return {at.z * grid.tile_depth, at.y * grid.tile_height, at.x * grid.tile_width};
}

// The flat index of a tile's pixel, or NONE where the tile overhangs the image.
__device__ inline int pixel_at(Point origin, int local, Grid grid) {
    const Point at = origin + unravel_in_tile(local, grid);
    return is_inside(at, image_shape(grid)) ? ravel(at, image_shape(grid)) : NONE;
}

// The i-th pixel on the surfaces of all tiles: each tile's z faces, then y faces, then x faces.
// It may overhang the image. plan.Grid.surface_pixels counts them.
__device__ inline Point surface_point(int64 i, Grid grid) {
    const Point tile = tile_shape(grid);
    const int skin = tile.z > 1;
    const int z_faces = 2 * skin * tile.y * tile.x;
    const int ring = 2 * (tile.x + tile.y - 2);
    const int surface = z_faces + (tile.z - 2 * skin) * ring;
    const Point origin = tile_origin(int(i / surface), grid);

    int k = int(i % surface);
    if (k < z_faces) {
        const Point at = unravel_in_tile(k, grid);
        return origin + Point{at.z * (tile.z - 1), at.y, at.x};
    }
    const int z = skin + (k - z_faces) / ring;
    k = (k - z_faces) % ring;
    if (k < 2 * tile.x) return origin + Point{z, k < tile.x ? 0 : tile.y - 1, k & (tile.x - 1)};
    k -= 2 * tile.x;
    return origin + Point{z, 1 + k / 2, k % 2 * (tile.x - 1)};
}

// A set of a pixel's neighbours: a bit for each cell of its 3x3x3 block, in reading order.
// In octal a digit is a row of the block, and three digits are a plane.
typedef uint32 Neighbours;

constexpr int CELLS = 27, CENTRE = 13;
constexpr Neighbours BLOCK = 0777'777'777, FACES = 0020'252'020;
constexpr Neighbours FIRST_X = 0111'111'111, FIRST_Y = 0007'007'007, FIRST_Z = 0000'000'777;
constexpr Neighbours LAST_X = FIRST_X << 2, LAST_Y = FIRST_Y << 6, LAST_Z = FIRST_Z << 18;

__device__ inline int step_to(int cell, Point shape) {
    const uint32 plane = uint32(shape.y) * shape.x;  // unsigned, so that unused steps may wrap
    return int((cell / 9 - 1) * plane + (cell / 3 % 3 - 1) * uint32(shape.x) + cell % 3 - 1);
}

__device__ inline int first_cell(Neighbours set) { return __ffs(set) - 1; }

__device__ inline Neighbours neighbours_inside(Point at, Point shape) {
    return BLOCK & ~(1 << CENTRE | (at.x == 0 ? FIRST_X : 0) | (at.x == shape.x - 1 ? LAST_X : 0) |
                     (at.y == 0 ? FIRST_Y : 0) | (at.y == shape.y - 1 ? LAST_Y : 0) |
                     (at.z == 0 ? FIRST_Z : 0) | (at.z == shape.z - 1 ? LAST_Z : 0));
}

// `set`, and everything in `within` that a path through `within` joins to it.
__device__ inline Neighbours flood(Neighbours set, Neighbours within, bool diagonals) {
    while (true) {
        Neighbours grown = set | (set & ~LAST_X) << 1 | (set & ~FIRST_X) >> 1;
        Neighbours from = diagonals ? grown : set;
        grown |= (from & ~LAST_Y) << 3 | (from & ~FIRST_Y) >> 3;
        from = diagonals ? grown : set;
        grown = (grown | from << 9 | from >> 9) & within;
        if (grown == set) return set;
        set = grown;
    }
}

// The higher neighbours that `pixel`, at `at` in an array of `shape`, must still be connected to,
// if it already is to those in `joined`. Every edge is thus seen once, from its lower end.
//
// Pruning: higher pixels that touch each other are one component before the water falls to this
// pixel, so one edge to each such group is enough, and none to a group with a member in `joined`.
template <class Key>
__device__ inline Neighbours edges_to_make(const Key* keys, int pixel, Point at, Point shape,
                                           Neighbours joined, Grid grid) {
    const Neighbours adjacent = grid.diagonals ? BLOCK : FACES;
    Neighbours seen = neighbours_inside(at, shape);
    if (!(seen & adjacent & ~joined)) return 0;
    const Key key = keys[pixel];
    if (key == 0) return 0;
    if (!grid.pruned) seen &= adjacent & ~joined;

    Neighbours higher = 0;
#pragma unroll
    for (int cell = 0; cell < CELLS; ++cell) {
        if (!(seen >> cell & 1)) continue;
        const Key other = keys[pixel + step_to(cell, shape)];
        higher |= Neighbours(cell < CENTRE ? other >= key : other > key) << cell;
    }
    if (!grid.pruned) return higher;

    Neighbours edges = 0;
    Neighbours reached = higher & adjacent & joined;
    while (true) {
        higher &= ~flood(reached, higher, grid.diagonals);
        if (!(higher & adjacent)) return edges;
        reached = 1 << first_cell(higher & adjacent);
        edges |= reached;
    }
}

// The edges from the pixel at `at` up into other tiles.
template <class Key>
__device__ inline Neighbours border_edges(const Key* keys, Point at, Grid grid) {
    const Point shape = image_shape(grid);
    const Neighbours own_tile = neighbours_inside(place_in_tile(at, grid), tile_shape(grid));
    return edges_to_make(keys, ravel(at, shape), at, shape, own_tile, grid);
}
