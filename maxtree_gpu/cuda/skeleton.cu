// The border merge whose chain of dependent loads does not grow with the number of levels.
// skeleton.py tells the story; docs/gpu.md explains it.
//
// A *boundary* node lies on a path from the end of a border edge to its tile's root; no other
// node's parent changes. The *skeleton* is those ends and the nodes where their paths meet.
// Skeleton nodes are *ranked* from the highest, 0, down.

#include "connect.cuh"
#include "grid.cuh"

// A thread per pixel of the tiles' surfaces.
template <class Key>
__global__ void mark_border_ends(int64 count, const Key* keys, bool* is_boundary, Grid grid) {
    if (thread_index() >= count) return;
    const Point at = surface_point(thread_index(), grid), shape = image_shape(grid);
    if (!is_inside(at, shape)) return;
    const int pixel = ravel(at, shape);
    for (Neighbours edges = border_edges(keys, at, grid); edges; edges &= edges - 1) {
        store(&is_boundary[pixel], true);
        store(&is_boundary[pixel + step_to(first_cell(edges), shape)], true);
    }
}

enum Role : int { BOUNDARY = 1, END = 2, JUNCTION = 4, SKELETON = END | JUNCTION };

// A block per tile, with an int and two shorts of shared memory per pixel.
// Extends `is_boundary` from the ends to all boundary nodes, gives each the skeleton node at or
// `above` it, and points the `parent` of a skeleton node at the next one down.
__global__ void __launch_bounds__(1024)
    trace_skeleton(uint64* parent, bool* is_boundary, int* above, Grid grid) {
    const int size = tile_size(grid);
    int* role = reinterpret_cast<int*>(shared_memory);
    short* below = reinterpret_cast<short*>(role + size);
    short* top = below + size;
    const Point origin = tile_origin(blockIdx.x, grid);

    for (int local = threadIdx.x; local < size; local += blockDim.x) {
        const int pixel = pixel_at(origin, local, grid);
        const uint64 record = pixel == NONE ? 0 : parent[pixel];
        role[local] = pixel != NONE && is_boundary[pixel] ? END | BOUNDARY : 0;
        below[local] = NONE;
        if (!record) continue;
        const Point at = unravel(index_of(record), image_shape(grid));
        below[local] = short(ravel(place_in_tile(at, grid), tile_shape(grid)));
    }
    __syncthreads();  // the tile's tree is loaded

    for (int local = threadIdx.x; local < size; local += blockDim.x) {
        if (!(load(&role[local]) & END)) continue;
        int node = below[local];
        while (node != NONE && !(atomicOr(&role[node], BOUNDARY) & BOUNDARY)) node = below[node];
        if (node != NONE) atomicOr(&role[node], JUNCTION);
    }
    __syncthreads();  // the roles are known

    for (int local = threadIdx.x; local < size; local += blockDim.x) {
        if (!(role[local] & SKELETON)) continue;
        int last = local;
        top[last] = short(local);
        while (below[last] != NONE && !(role[below[last]] & SKELETON)) {
            last = below[last];
            top[last] = short(local);
        }
        if (last == local) continue;
        parent[pixel_at(origin, local, grid)] = parent[pixel_at(origin, last, grid)];
    }
    __syncthreads();  // the arcs are walked

    for (int local = threadIdx.x; local < size; local += blockDim.x) {
        if (!role[local]) continue;
        const int pixel = pixel_at(origin, local, grid);
        is_boundary[pixel] = true;
        above[pixel] = pixel_at(origin, top[local], grid);
    }
}

// Boundary nodes are listed as complemented records, so that an ascending sort puts the highest
// first.
template <class Key>
__global__ void list_boundary(int64 count, const int* pixels, const Key* keys, uint64* boundary) {
    const int64 i = thread_index();
    if (i >= count) return;
    const int pixel = pixels[i];
    boundary[i] = ~pack<uint64>(keys[pixel], pixel);
}

__global__ void flag_skeleton(int64 count, const uint64* boundary, const int* above,
                              int* is_skeleton) {
    const int64 i = thread_index();
    if (i >= count) return;
    const int pixel = index_of(~boundary[i]);
    is_skeleton[i] = above[pixel] == pixel;
}

// `ranked[i]` counts the skeleton nodes among boundary nodes 0 to i.
__global__ void rank_skeleton(int64 count, const uint64* boundary, const int* ranked,
                              uint64* skeleton, int* rank_of_pixel) {
    const int64 i = thread_index();
    if (i >= count) return;
    const int rank = i ? ranked[i - 1] : 0;
    if (ranked[i] == rank) return;
    const uint64 record = ~boundary[i];
    skeleton[rank] = record;
    rank_of_pixel[index_of(record)] = rank;
}

// A skeleton node's edges are its border edges upwards, and the one down to its parent.
template <class Key>
__global__ void count_edges(int64 count, const uint64* skeleton, const Key* keys,
                            const uint64* parent, Neighbours* crossings, int* degree, Grid grid) {
    const int64 rank = thread_index();
    if (rank >= count) return;
    const int pixel = index_of(skeleton[rank]);
    const Neighbours edges = border_edges(keys, unravel(pixel, image_shape(grid)), grid);
    crossings[rank] = edges;
    degree[rank] = __popc(edges) + (parent[pixel] != 0);
}

// `listed[rank]` counts the edges of ranks 0 to `rank`.
__global__ void list_edges(int64 count, const uint64* skeleton, const uint64* parent,
                           const Neighbours* crossings, const int* listed, const int* rank_of_pixel,
                           int* high, int* low, Grid grid) {
    const int64 rank = thread_index();
    if (rank >= count) return;
    const int pixel = index_of(skeleton[rank]);
    int edge = listed[rank];
    for (Neighbours edges = crossings[rank]; edges; edges &= edges - 1) {
        high[--edge] = rank_of_pixel[pixel + step_to(first_cell(edges), image_shape(grid))];
        low[edge] = int(rank);
    }
    if (const uint64 below = parent[pixel]) {
        high[--edge] = int(rank);
        low[edge] = rank_of_pixel[index_of(below)];
    }
}

// A lock-free union-find in which a set is named after its lowest node: the greatest rank.
// Sets are searched only in a later launch than unites them. Any value that a cell then holds is in
// its set, so stale loads do no harm, and paths are split by plain stores.
__device__ inline int find(int* sets, int node) {
    int next = sets[node];
    while (next != NONE) {
        const int after = sets[next];
        if (after != NONE) store(&sets[node], after);
        node = next;
        next = after;
    }
    return node;
}

// Zip the two paths, as CONNECT does. That shortens them, and spreads the atomics that would
// otherwise all fall on the root of the largest set.
__device__ inline void unite(int* sets, int a, int b) {
    while (a != NONE && a != b) {
        if (b < a) exchange(a, b);
        const int next = load(&sets[a]);
        a = next >= b ? next : atomicMax(&sets[a], b);
    }
}

// One round of the bisection, for one `bit` of the ranks. `sets` has a row per bit, all NONE.
//
// Edges whose low ends agree above `bit` are one subproblem. Those of its upper half are united;
// those of its lower half then see each resulting component as one node. That second step waits
// for the first to finish, so it opens the next round.
__global__ void bisect(int64 count, int* high, const int* low, int* sets, int ranks, int bit) {
    const int64 edge = thread_index();
    if (edge >= count) return;
    const int rank = low[edge];
    const bool contracts = rank >> bit & 2, unites = !(rank >> bit & 1);
    if (!contracts && !unites) return;
    int other = high[edge];
    if (contracts) high[edge] = other = find(sets + int64(bit + 1) * ranks, other);
    if (unites) unite(sets + int64(bit) * ranks, other, rank);
}

// After the last contraction, an edge runs from a node to its parent in the merged tree.
__global__ void join_skeleton(int64 count, const int* high, const int* low, int* sets,
                              int* joined) {
    const int64 edge = thread_index();
    if (edge >= count) return;
    const int rank = low[edge];
    store(&joined[rank & 1 ? find(sets, high[edge]) : high[edge]], rank);
}

// Slide each boundary node down the merged skeleton to the arc that spans its level.
// Row k of `jumps` holds the 2^k-th ancestors. `places` sort by arc, then from high to low.
__global__ void slide_to_arcs(int64 count, const uint64* boundary, const int* ranked,
                              const int* above, const int* rank_of_pixel, const int* jumps,
                              int ranks, int bits, uint64* places) {
    const int64 i = thread_index();
    if (i >= count) return;
    const int last_above = ranked[i] - 1;
    int arc = rank_of_pixel[above[index_of(~boundary[i])]];
    for (int bit = bits - 1; bit >= 0; --bit) {
        if ((last_above - arc) >> bit == 0) continue;  // ranks grow by at least one a step
        const int further = jumps[int64(bit) * ranks + arc];
        if (further != NONE && further <= last_above) arc = further;
    }
    places[i] = uint64(arc) << 32 | uint64(i);
}

// A boundary node's parent is the next node on its arc, or else the arc's lower end.
__global__ void link_arcs(int64 count, const uint64* places, const uint64* boundary,
                          const int* joined, const uint64* skeleton, uint64* parent) {
    const int64 i = thread_index();
    if (i >= count) return;
    const uint64 place = places[i], next = i + 1 < count ? places[i + 1] : ~uint64(0);
    uint64 below = 0;
    if (next >> 32 == place >> 32) {
        below = ~boundary[uint32(next)];
    } else if (const int lower_end = joined[place >> 32]; lower_end != NONE) {
        below = skeleton[lower_end];
    }
    parent[index_of(~boundary[uint32(place)])] = below;
}
