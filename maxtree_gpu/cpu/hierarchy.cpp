// The compact form of a tree, and the passes over it that attributes and filters are made of.

#include "common.h"

constexpr int LOOKAHEAD = 64;  // items: a parent may lie anywhere

// Start loading the cell that a later item of `index` names.
template <class T, class Index>
DEVICE void look_ahead(const T* cells, Span<Index> index, int64 i) {
    prefetch(cells + index[min(i + LOOKAHEAD, index.size - 1)]);
}

// Give each representative its number in `nodes`, and the other pixels NONE.
KERNEL number_representatives(Span<const int> parent, Span<const uint8> bytes, int key_bytes,
                            Span<int> nodes) {
    with_keys(bytes, key_bytes, [&](auto* keys) {
        for (int p = 0, count = 0; p < parent.size; ++p) {
            look_ahead(keys, parent, p);
            // A pixel's representative comes after it, so one that points back is a representative.
            const int is_representative = (parent[p] < p) | (keys[max(parent[p], p)] != keys[p]);
            nodes[p] = count | (is_representative - 1);
            count += is_representative;
        }
    });
}

KERNEL follow_pointers(Span<const int> parent, Span<int> nodes, Span<int> representative,
                     Span<int> node_parent) {
    for (int p = 0, count = 0; p < parent.size; ++p) {
        look_ahead(nodes.data, parent, p);
        const int target = parent[p] == NONE ? NONE : nodes[parent[p]], own = nodes[p];
        // Written for every pixel, to spare a branch. The last pixel is always a representative.
        representative[count] = p, node_parent[count] = target;
        nodes[p] = own == NONE ? target : own;
        count += own != NONE;
    }
}

template <class T>
DEVICE void take_items(Span<const uint8> bytes, Span<const int> index, uint8* taken) {
    const T* values = reinterpret_cast<const T*>(bytes.data);
    const int64 size = bytes.size / sizeof(T);
    for (int64 i = 0; i < index.size; ++i) {
        look_ahead(values, index, i);
        reinterpret_cast<T*>(taken)[i] = values[index[i] + (index[i] < 0 ? size : 0)];
    }
}

KERNEL take(Span<const uint8> values, int item_bytes, Span<const int> index, Span<uint8> taken) {
    if (item_bytes == 1) take_items<uint8>(values, index, taken.data);
    if (item_bytes == 2) take_items<uint16>(values, index, taken.data);
    if (item_bytes == 4) take_items<uint32>(values, index, taken.data);
    if (item_bytes == 8) take_items<uint64>(values, index, taken.data);
}

enum Reduction { SUM, MIN, MAX };  // mirrors backend.REDUCTIONS

DEVICE void reduce(int64& total, int64 value, int reduction) {
    total = reduction == SUM   ? int64(uint64(total) + uint64(value))
            : reduction == MIN ? min(total, value)
                               : max(total, value);
}

KERNEL reduce_at(Span<int64> target, Span<const int> index, Span<const int64> values, int reduction) {
    for (int64 i = 0; i < index.size; ++i) reduce(target[index[i]], values[i], reduction);
}

KERNEL count_children(Span<const int> parent, Span<int> counts) {
    for (int node = 0; node < parent.size; ++node) {
        look_ahead(counts.data, parent, node);
        if (parent[node] != NONE) ++counts[parent[node]];
    }
}

// Take each node once its last child is taken; `waiting` counts the children that are not.
KERNEL order_upward(Span<const int> parent, Span<int> waiting, Span<int> order) {
    for (int first = 0, count = 0; first < parent.size; ++first) {
        for (int node = first; node <= first && waiting[node] == 0;) {
            order[count++] = node;
            node = parent[node];
            if (node == NONE) return;
            --waiting[node];
        }
    }
}

KERNEL accumulate(Span<const int> parent, Span<const int> upward, int reduction, Span<int64> totals) {
    for (int64 i = 0; i < upward.size - 1; ++i) {
        reduce(totals[parent[upward[i]]], totals[upward[i]], reduction);
    }
}

// Point each selected node at itself, and have the others jump until they reach one. A walk up each
// path would do less work, but its steps would wait for memory one by one.
KERNEL find_nearest(Span<const int> parent, Span<const bool> selected, Span<int> waiting,
                  Span<int> nearest) {
    int64 count = 0;
    for (int node = 0; node < parent.size; ++node) {
        const int above = parent[node];
        nearest[node] = selected[node] ? node : above;
        waiting[count] = node;
        count += !selected[node] & (above != NONE);
    }
    while (count) {
        int64 left = 0;
        for (int64 i = 0; i < count; ++i) {
            prefetch(&nearest[nearest[waiting[min(i + LOOKAHEAD, count - 1)]]]);
            const int jumper = waiting[i], above = nearest[jumper], further = nearest[above];
            nearest[jumper] = further;
            waiting[left] = jumper;
            left += (further != above) & (further != NONE);
        }
        count = left;
    }
}
