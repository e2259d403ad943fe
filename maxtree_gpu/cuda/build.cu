// The three stages of the published algorithm: a tree per tile, CONNECT across borders, flatten.
//
// Between stages, `parent` holds a 64-bit record per pixel. Until the flatten it is a forest, of
// the islands that stand above key 0.

#include "connect.cuh"
#include "grid.cuh"

constexpr Neighbours ROW_BEFORE = 1 << (CENTRE - 3), ROW_AFTER = 1 << (CENTRE + 3);

// A tile's indices fit in 16 bits, so keys of up to 16 bits leave its records at 32.
template <class Key>
struct TileRecord {
    typedef uint32 type;
};

template <>
struct TileRecord<uint32> {
    typedef uint64 type;
};

// The tree of one column, by the stack algorithm. The path from the previous pixel to the root is
// the stack. The column is this thread's alone, so there are no atomics.
template <class Key, class Record>
__device__ inline void build_column(const Key* keys, Record* parent, int first, Grid grid) {
    Record previous = 0;
    for (int row = 0; row < grid.column_height; ++row) {
        const int local = first + row * grid.tile_width;
        const Record node = keys[local] ? pack<Record>(keys[local], local) : 0;
        Record popped = 0, below = node ? previous : 0;
        while (below > node) {
            popped = below;
            below = parent[index_of(popped)];
        }
        if (popped) parent[index_of(popped)] = node;
        parent[local] = below;
        previous = node;
    }
}

template <class Key, class Record>
__device__ inline void connect_edges(const Key* keys, Record* parent, int pixel, Neighbours edges,
                                     Point shape, Grid grid) {
    for (; edges; edges &= edges - 1) {
        const int other = pixel + step_to(first_cell(edges), shape);
        connect(parent, pack<Record>(keys[pixel], pixel), pack<Record>(keys[other], other),
                grid.by_cas);
    }
}

// A block per tile. Shared memory holds a record and a key per pixel, and one int.
// `last_zero` is raised to the last pixel of key 0, which will be the root.
template <class Key>
__global__ void __launch_bounds__(1024)
    build_tiles(const Key* image, uint64* image_parent, int* last_zero, Grid grid) {
    typedef typename TileRecord<Key>::type Record;
    const int size = tile_size(grid);
    Record* parent = reinterpret_cast<Record*>(shared_memory);
    int* tile_last_zero = reinterpret_cast<int*>(parent + size);
    Key* keys = reinterpret_cast<Key*>(tile_last_zero + 1);
    const Point origin = tile_origin(blockIdx.x, grid);

    int own_last_zero = NONE;
    for (int local = threadIdx.x; local < size; local += blockDim.x) {
        const int pixel = pixel_at(origin, local, grid);
        const Key key = pixel == NONE ? 0 : image[pixel];
        if (key == 0 && pixel != NONE) own_last_zero = pixel;
        keys[local] = key;
    }
    if (threadIdx.x == 0) *tile_last_zero = NONE;
    __syncthreads();  // the keys are loaded

    if (own_last_zero != NONE) atomicMax(tile_last_zero, own_last_zero);
    for (int column = threadIdx.x; column < size / grid.column_height; column += blockDim.x) {
        const int x = column & (grid.tile_width - 1);
        build_column(keys, parent, (column - x) * grid.column_height + x, grid);
    }
    __syncthreads();  // the columns are built

    for (int local = threadIdx.x; local < size; local += blockDim.x) {
        const Point at = unravel_in_tile(local, grid);
        const int row = at.y & (grid.column_height - 1);
        const Neighbours own_column =
            (row > 0 ? ROW_BEFORE : 0) | (row < grid.column_height - 1 ? ROW_AFTER : 0);
        const Neighbours edges = edges_to_make(keys, local, at, tile_shape(grid), own_column, grid);
        connect_edges(keys, parent, local, edges, tile_shape(grid), grid);
    }
    __syncthreads();  // the columns are connected

    if (threadIdx.x == 0 && *tile_last_zero != NONE) atomicMax(last_zero, *tile_last_zero);
    for (int local = threadIdx.x; local < size; local += blockDim.x) {
        const int pixel = pixel_at(origin, local, grid);
        if (pixel == NONE) continue;
        Record below = parent[local];
        if (below) below = find_level_root(parent, below).node;
        image_parent[pixel] =
            below ? pack<uint64>(key_of(below), pixel_at(origin, index_of(below), grid)) : 0;
    }
}

// A thread per pixel of the tiles' surfaces.
template <class Key>
__global__ void connect_borders(int64 count, const Key* keys, uint64* parent, Grid grid) {
    if (thread_index() >= count) return;
    const Point at = surface_point(thread_index(), grid), shape = image_shape(grid);
    if (!is_inside(at, shape)) return;
    connect_edges(keys, parent, ravel(at, shape), border_edges(keys, at, grid), shape, grid);
}

// Point every pixel at the level root of its parent, or at most `max_hops` nearer to it, and then
// set `unfinished`. Each launch makes the pointers along a plateau `max_hops` times as long.
__global__ void flatten(int64 count, uint64* parent, const int* last_zero, int max_hops,
                        int* canonical, int* unfinished) {
    // Backwards, because plateaus point forwards: each block shortens the walks of those to come.
    const int64 pixel = count - 1 - thread_index();
    if (pixel < 0) return;
    uint64 node = parent[pixel];
    if (!node) {
        const int root = *last_zero;
        canonical[pixel] = root == pixel ? NONE : root;
        return;
    }
    int hops = 0;
    for (; hops < max_hops; ++hops) {
        const uint64 below = parent[index_of(node)];  // a stale one only makes the walk longer
        if (key_of(below) != key_of(node)) break;
        node = below;
    }
    if (hops) store(&parent[pixel], node);
    canonical[pixel] = index_of(node);
    if (hops == max_hops) store(unfinished, 1);
}
