// The lock-free CONNECT of Blin et al. (2022), for shared and for global memory alike.
//
// A pixel is named by a record: its key, then its complemented index. Comparing records compares
// pixels, the later of two equal ones being the lower, so atomicMax picks the better parent.
// Pixels of key 0 take no part, and the record 0 means "no parent".

#include "common.cuh"

template <class Record>
constexpr int INDEX_BITS = 4 * sizeof(Record);

template <class Record>
constexpr Record INDEX_MASK = (Record(1) << INDEX_BITS<Record>)-1;

template <class Record>
__device__ inline Record pack(uint32 key, int index) {
    return Record(key) << INDEX_BITS<Record> | (INDEX_MASK<Record> - index);
}

template <class Record>
__device__ inline uint32 key_of(Record record) {
    return uint32(record >> INDEX_BITS<Record>);
}

template <class Record>
__device__ inline int index_of(Record record) {
    return int(~record & INDEX_MASK<Record>);
}

template <class Record>
struct Found {
    Record node;
    Record parent;  // as it was when the walk stopped
};

// The lowest ancestor of `node` that is still at or above `level`.
template <class Record>
__device__ inline Found<Record> find_peak_root(const Record* parent, Record node, uint32 level) {
    Record below;
    while (key_of(below = load(&parent[index_of(node)])) >= level) node = below;
    return {node, below};
}

template <class Record>
__device__ inline Found<Record> find_level_root(const Record* parent, Record node) {
    return find_peak_root(parent, node, key_of(node));
}

// Offer `candidate` to `child` as its parent. Returns the node that `candidate` must meet next.
template <class Record>
__device__ inline Record offer(Record* parent, Found<Record> child, Record candidate, bool by_cas) {
    Record* cell = &parent[index_of(child.node)];
    if (!by_cas) return atomicMax(cell, candidate);
    if (child.parent > candidate) return child.parent;
    return atomicCAS(cell, child.parent, candidate) == child.parent ? child.parent : child.node;
}

// Zip the paths from `a` and from `b` to their roots into one.
template <class Record>
__device__ inline void connect(Record* parent, Record a, Record b, bool by_cas) {
    while (b) {
        if (b < a) exchange(a, b);
        Found<Record> low = find_level_root(parent, a);
        Found<Record> high = find_peak_root(parent, b, key_of(a));
        if (low.node == high.node) return;
        if (high.node < low.node) exchange(low, high);
        a = low.node;
        b = offer(parent, high, a, by_cas);
    }
}
