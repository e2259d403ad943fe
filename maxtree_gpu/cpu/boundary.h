// What the tiles hand to the merge.
//
// Only *boundary nodes*, those that reach a border, can change. Each tile cuts them into *arcs*,
// paths towards its root, and files an *entry* for each boundary node and for each link, which is a
// place where two arcs meet. An edge across a border is a link as well.
//
// Until the flatten, a pixel that must point to a boundary node holds ~(that node's entry).

#include "common.h"

// Its fields hold in turn:
//
//     as filed        its arc                  a node's pixel, or ~(a link's other arc)
//     once threaded   its node's last pixel    the next entry below
//                     (NONE if the next entry below is of the same node)
//     once resolved   its representative       the representative of its parent
RECORD Entry {
    int own, other;
};

// Any thread may file entries. merge.Boundary holds the arrays.
struct Boundary {
    Span<Entry> entries;
    Span<uint64> items;  // to sort the entries by: the complemented key, then the entry's number
    Span<int64> counts;  // of the entries and of the arcs

    // The first of that many new entries, or NONE if there is no room.
    DEVICE int reserve_entries(int64 count) const {
        const int64 first = __atomic_fetch_add(&counts[0], count, __ATOMIC_RELAXED);
        return first + count <= entries.size ? first : NONE;
    }

    DEVICE int reserve_arcs(int64 count) const {
        return __atomic_fetch_add(&counts[1], count, __ATOMIC_RELAXED);
    }

    DEVICE void file(int entry, uint32 key, int arc, int other) const {
        entries[entry] = {arc, other};
        items[entry] = uint64(~key) << 32 | entry;
    }
};
