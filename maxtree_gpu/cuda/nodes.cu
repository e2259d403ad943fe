// The compact form of a tree, and queries on it. None walks the tree: all use pointer doubling,
// where `jump` holds each node's 2^k-th ancestor in round k.

#include "common.cuh"

template <class Key>
__global__ void flag_representatives(int64 count, const int* parent, const Key* keys,
                                     int* is_representative) {
    const int64 pixel = thread_index();
    if (pixel >= count) return;
    const int below = parent[pixel];
    is_representative[pixel] = below == NONE || keys[below] != keys[pixel];
}

// `counted[p]` counts the representatives among pixels 0 to p.
__global__ void number_nodes(int64 count, const int* parent, const int* counted,
                             int* representative, int* node_parent, int* node_of_pixel) {
    const int64 pixel = thread_index();
    if (pixel >= count) return;
    const int below = parent[pixel];
    const int node_below = below == NONE ? NONE : counted[below] - 1;
    const int node = pixel ? counted[pixel - 1] : 0;
    if (counted[pixel] == node) {
        node_of_pixel[pixel] = node_below;
        return;
    }
    node_of_pixel[pixel] = node;
    representative[node] = int(pixel);
    node_parent[node] = node_below;
}

// Mirrors backend.REDUCTIONS.
enum Reduction : int { SUM, MIN, MAX };

__device__ inline int64 reduce(int64 a, int64 b, int reduction) {
    if (reduction == SUM) return int64(uint64(a) + uint64(b));
    return (a < b) == (reduction == MIN) ? a : b;
}

__device__ inline void reduce_atomically(int64* cell, int64 value, int reduction) {
    if (reduction == SUM) {
        atomicAdd(reinterpret_cast<uint64*>(cell), uint64(value));
    } else if (reduction == MIN) {
        atomicMin(cell, value);
    } else {
        atomicMax(cell, value);
    }
}

// target[index[i]] takes in values[i], unless the index is NONE. Each of the `count` threads has
// several items, and pools runs with one index: under a floor, most pixels are the root's.
__global__ void reduce_at(int64 count, int items, const int* index, const int64* values,
                          int reduction, int64* target) {
    if (thread_index() >= count) return;
    int cell = NONE;
    int64 pooled = 0;
    for (int64 i = thread_index(); i < items; i += count) {
        const int next = index[i];
        if (next == NONE) continue;
        if (next != cell && cell != NONE) reduce_atomically(&target[cell], pooled, reduction);
        pooled = next == cell ? reduce(pooled, values[i], reduction) : values[i];
        cell = next;
    }
    if (cell != NONE) reduce_atomically(&target[cell], pooled, reduction);
}

__global__ void double_jump(int64 count, const int* jump, int* doubled) {
    const int64 node = thread_index();
    if (node >= count) return;
    const int halfway = jump[node];
    doubled[node] = halfway == NONE ? NONE : jump[halfway];
}

// A node that has found nothing within 2^k steps takes what was found from there on.
__global__ void inherit_nearest(int64 count, const int* jump, int* nearest) {
    const int64 node = thread_index();
    if (node >= count || nearest[node] != NONE || jump[node] == NONE) return;
    store(&nearest[node], load(&nearest[jump[node]]));
}
