// The branches of a max-tree, with no walk as long as the tree is deep. branches.h defines the
// words. The nodes are the pixels above the ground, numbered in reading order.
//
// Row k of `jumps` holds each node's HOPS^k-th ancestor. A node's *summit* is the record of the
// highest leaf in its region.

#include "../branches.h"
#include "connect.cuh"

constexpr int HOPS = 4;  // mirrors branches.py

template <class Key>
__global__ void flag_nodes(int64 count, const Key* keys, int64 ground_key, int* is_node) {
    const int64 pixel = thread_index();
    if (pixel < count) is_node[pixel] = keys[pixel] > ground_key;
}

// `counted[p]` counts the nodes among pixels 0 to p. `areas` has two rows, of `nodes` each.
template <class Key>
__global__ void list_nodes(int64 count, const Key* image, const int* parent, int64 ground_key,
                           const int* counted, int nodes, int* pixels, uint32* keys, int* jumps,
                           uint64* summits, int* areas, int* is_listed) {
    const int64 pixel = thread_index();
    if (pixel >= count || image[pixel] <= ground_key) return;
    const int node = counted[pixel] - 1, below = parent[pixel];
    pixels[node] = int(pixel);
    keys[node] = image[pixel];
    jumps[node] = below == NONE || image[below] <= ground_key ? NONE : counted[below] - 1;
    summits[node] = pack<uint64>(image[pixel], node);
    areas[node] = 1;
    areas[int64(nodes) + node] = 0;
    is_listed[node] = 0;
}

// Before round k, a node has taken in its descendants fewer than HOPS^k steps away. Areas move to
// their other row. Summits stay in place, as any that a cell holds is of its region.
__global__ void gather_regions(int64 count, int round, int* jumps, uint64* summits, int* areas) {
    const int64 node = thread_index();
    if (node >= count) return;
    int *jump = jumps + round * count, *own = areas + round % 2 * count + node;
    int* totals = areas + (round + 1) % 2 * count;
    const int area = *own;
    const uint64 summit = load(&summits[node]);
    *own = 0;
    int ancestor = int(node);
    for (int hop = 0; hop < HOPS && ancestor != NONE; ++hop) {
        atomicAdd(&totals[ancestor], area);
        if (hop) atomicMax(&summits[ancestor], summit);
        ancestor = jump[ancestor];
    }
    jump[count + node] = ancestor;
}

// At its leaf, flag each listed branch and note its lowest node.
__global__ void select_branches(int64 count, Query query, const double* levels, const uint32* keys,
                                const int* parent, const uint64* summits, int* is_listed,
                                int* lowest) {
    const int64 node = thread_index();
    if (node >= count) return;
    const uint64 summit = summits[node];
    const int saddle = parent[node];
    if (saddle != NONE && summits[saddle] == summit) return;
    const Question question = {query, levels};
    if (!question.lists(key_of(summit), saddle == NONE ? ISLAND : keys[saddle])) return;
    is_listed[index_of(summit)] = 1;
    lowest[index_of(summit)] = int(node);
}

// The last of `node` and its ancestors that `holds`. It must hold for `node`, and once it has
// failed for one ancestor it must fail for all that follow.
template <class Test>
__device__ inline int climb(const int* jumps, int64 nodes, int rounds, int node, Test holds) {
    for (int round = rounds - 1; round >= 0; --round) {
        for (int hop = 1; hop < HOPS; ++hop) {
            const int further = jumps[round * nodes + node];
            if (further == NONE || !holds(further)) break;
            node = further;
        }
    }
    return node;
}

// At a listed leaf, `labels` holds 1 + its row.
__global__ void write_rows(int64 count, Query query, const double* levels, const double* fractions,
                           const int* pixels, const uint32* keys, const int* jumps, int rounds,
                           const uint64* summits, const int* areas, const int* is_listed,
                           const int* labels, const int* lowest, double* cells, int columns,
                           int rows) {
    const int64 leaf = thread_index();
    if (leaf >= count || !is_listed[leaf]) return;
    const Question question = {query, levels};
    const Plane<double> table = {cells, columns, rows};
    const int row = labels[leaf] - 1, node = lowest[leaf], saddle = jumps[node];
    const Branch branch = {
        pixels[leaf], pixels[node],
        areas[node],  saddle == NONE ? NONE : labels[index_of(summits[saddle])] - 1,
        keys[leaf],   saddle == NONE ? ISLAND : keys[saddle]};
    question.write(branch, fractions, table, row);
    for (int column = AREA_AT; column < columns; ++column) {
        const double cut = table[column][row];
        const auto is_above = [&](int other) { return question.height(keys[other]) >= cut; };
        table[column][row] = question.area_at(cut, table[PEAK][row], [&] {
            return areas[climb(jumps, count, rounds, int(leaf), is_above)];
        });
    }
}

// `image` starts as zeros.
__global__ void paint_labels(int64 count, const int* pixels, const int* jumps, int rounds,
                             const uint64* summits, const int* is_listed, const int* labels,
                             int* image) {
    const int64 own = thread_index();
    if (own >= count) return;
    const auto is_unlisted = [&](int node) { return !is_listed[index_of(summits[node])]; };
    int node = int(own);
    if (is_unlisted(node)) node = jumps[climb(jumps, count, rounds, node, is_unlisted)];
    if (node != NONE) image[pixels[own]] = labels[index_of(summits[node])];
}
