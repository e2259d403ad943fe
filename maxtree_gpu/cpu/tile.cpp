// The max-tree of one tile, small enough for 16-bit indices and for the L2 cache.
//
// A *rank* is a pixel's place in the order of falling keys, the earlier pixel first among equals,
// so a node's representative is its last rank. Pixels of key 0 get no rank. The rank after the last
// one stands for whatever lies below the tile.

#include "boundary.h"
#include "stencil.h"

constexpr int MAX_POSITIONS = 1 << 16;    // mirrors tiling.py
constexpr int ROOM = MAX_POSITIONS + 96;  // for a last vector, and to stagger the arrays in caches
constexpr int MAX_DIGIT_BITS = 11;  // three passes sort 32 bits, and the counters fit the L1 cache
constexpr int MAX_PASSES = 3;
constexpr uint16 NO_ARC = 0, ON_BORDER = 1, FIRST_ARC = 2;

// An arc's end: its number, and the rank of the node that it met.
struct Link {
    uint16 arc, met;
};

// Arrays that are never needed together share their memory, which is then in the cache already.
struct alignas(64) Tile {
    // By position.
    union {
        uint32 keys[ROOM];
        uint32 node_at[ROOM];  // 1 + a rank, and still 0 where the key was
        int parent[ROOM];      // a pixel, or ~(an entry)
    };
    union {
        uint32 edges[ROOM];
        uint32 level[ROOM];  // by rank
    };
    uint16 lists[2][ROOM];
    uint16* order;  // one of the lists: the position of each rank
    union {         // the other
        uint16* spare;
        uint16* peak_of;  // by position
        uint16* node;     // by rank
    };

    // By rank.
    union {
        uint16 component[ROOM];  // the peak that names it, when the water is at this rank
        uint16 below[ROOM];
    };
    uint16 arc[ROOM];
    int pointer[ROOM];  // what the rank's children hold in `parent`

    uint16 sets[ROOM], next[ROOM];  // by peak
    uint16 boundary_ranks[ROOM];
    Link links[ROOM];
    uint32 buckets[MAX_PASSES][1 << MAX_DIGIT_BITS];

    uint32 ranks, highest_key, lowest_key;
    int node_count, arc_count, link_count;

    // List the positions whose key is not 0, and find their edges and the range of their keys.
    DEVICE void select(Layout layout, Stencil stencil) {
        order = lists[0], spare = lists[1];
        Words highest = {}, below_lowest = ~Words{};
        uint32 count = 0;
        for_each_occupied_vector(keys, layout, [&](int p) {
            const Words own = vector_at(keys + p);
            highest = own > highest ? own : highest;
            below_lowest = own - 1 < below_lowest ? own - 1 : below_lowest;  // 0 wraps away
            count += list_lanes<uint16>(sign_bits(own != 0), p, lists[0] + count);
            store_vector(edges + p, stencil.edges(keys + p));
        });
        ranks = count, highest_key = 0, lowest_key = ~0u;
        for (int lane = 0; lane < WIDTH; ++lane) {
            highest_key = max(highest_key, highest[lane]);
            lowest_key = min(lowest_key - 1, below_lowest[lane]) + 1;
        }
    }

    // A radix sort, in as few passes as the range of the keys needs.
    DEVICE void sort() {
        if (highest_key == lowest_key) return;
        const int bits = 32 - __builtin_clz(highest_key - lowest_key);
        if (bits <= MAX_DIGIT_BITS) return sort_in<1>(bits);
        if (bits <= 2 * MAX_DIGIT_BITS) return sort_in<2>((bits + 1) / 2);
        sort_in<3>((bits + 2) / 3);
    }

    template <int PASSES>
    DEVICE void sort_in(int digit_bits) {
        const uint32 count = ranks, highest = highest_key, digits = 1 << digit_bits;
        const auto bucket = [&](int pass, uint32 key) -> uint32& {
            return buckets[pass][(highest - key) >> pass * digit_bits & (digits - 1)];
        };
        for (int pass = 0; pass < PASSES; ++pass) __builtin_memset(buckets[pass], 0, 4 * digits);
        for (uint32 i = 0; i < count; ++i) {
            const uint32 key = keys[order[i]];
            for (int pass = 0; pass < PASSES; ++pass) ++bucket(pass, key);
        }
        bool is_needless[PASSES];  // as the low digits of whole numbers are
        for (int pass = 0; pass < PASSES; ++pass) is_needless[pass] = buckets[pass][0] == count;
        uint32 ends[PASSES] = {};
        for (uint32 digit = 0; digit < digits; ++digit) {
            for (int pass = 0; pass < PASSES; ++pass) {
                const uint32 start = ends[pass];
                ends[pass] += buckets[pass][digit];
                buckets[pass][digit] = start;
            }
        }
        for (int pass = 0; pass < PASSES; ++pass) {
            if (is_needless[pass]) continue;
            uint16 *source = order, *target = spare;
            for (uint32 i = 0; i < count; ++i) {
                const uint32 p = source[i];
                target[bucket(pass, keys[p])++] = p;
            }
            order = target, spare = source;
        }
    }

    // Highest first, join each pixel to the components that it touches. The union-find holds peaks,
    // not pixels, and the higher peak names the union, so its paths are short. The other's `next`
    // is the rank at which it was taken in. A pixel starts as a peak, and if it has no edge it
    // takes one to itself, to spare a branch.
    DEVICE void join(const int* offsets) {
        const uint16* position = order;
        uint16* peak_at = peak_of;
        const uint32 count = ranks;
        uint32 peaks = 0;
        for (uint32 rank = 0; rank < count; ++rank) {
            const int p = position[rank];
            uint32 slots = edges[p];
            const auto take_edge = [&] {
                const int q = p + offsets[first_bit(slots | 1u << ITSELF)];
                slots &= slots - 1;
                return find_root(sets, peak_at[q]);
            };
            peak_at[p] = sets[peaks] = peaks;
            peaks += slots == 0;
            uint32 peak = take_edge();
            while (slots) {
                const uint32 other = take_edge(), lower = max(peak, other);
                sets[lower] = peak = min(peak, other);
                next[lower] = rank;
            }
            component[rank] = peak_at[p] = peak;
        }
        for (uint32 peak = 0; peak < peaks; ++peak) {
            next[peak] = sets[peak] == peak ? count : next[peak];
        }
    }

    // Lowest first, find each rank's level and its node, and the representative below it: that of
    // the next rank of its component.
    DEVICE void canonicalize() {
        const uint16* position = order;
        uint16* node_of = node;
        level[ranks] = 0, node_of[ranks] = ranks;
        for (int rank = ranks - 1; rank >= 0; --rank) {
            const uint32 p = position[rank], key = keys[p], peak = component[rank];
            const uint32 under = next[peak], node_under = node_of[under];
            node_of[rank] = choose<uint32>(level[under] == key, node_under, rank);
            node_at[p] = node_of[rank] + 1;
            level[rank] = key, below[rank] = node_under, next[peak] = rank;
        }
    }

    // Give each boundary node an arc. An arc starts on the border and runs towards the root. Where
    // it meets another it ends, in a link.
    DEVICE void trace_arcs(Span<const uint16> border) {
        const uint32 count = ranks;
        __builtin_memset(arc, NO_ARC, (count + 1) * sizeof *arc);
        for (int64 i = 0; i < border.size; ++i) arc[min(node_at[border[i]] - 1, count)] = ON_BORDER;
        int nodes = 0, arcs = FIRST_ARC, ends = 0;
        for (uint32 rank = 0; rank < count; ++rank) {
            if (arc[rank] == NO_ARC) continue;
            if (arc[rank] == ON_BORDER) arc[rank] = arcs++;
            boundary_ranks[nodes++] = rank;
            const uint16 under = below[rank];
            if (arc[under] < FIRST_ARC) {
                arc[under] = arc[rank];
            } else if (under != count) {
                links[ends++] = {arc[rank], under};
            }
        }
        node_count = nodes, arc_count = arcs - FIRST_ARC, link_count = ends;
    }

    // File the boundary's entries, and find each position's parent.
    DEVICE void file(Boundary boundary, int first_pixel, const int* pixel_offsets, int ground) {
        int entry = boundary.reserve_entries(node_count + link_count);
        if (entry == NONE) return;
        const uint16* position = order;
        const int arc_base = boundary.reserve_arcs(arc_count) - FIRST_ARC;
        for (int i = 0; i < link_count; ++i) {
            const Link link = links[i];
            boundary.file(entry++, level[link.met], arc_base + link.arc,
                          ~(arc_base + arc[link.met]));
        }
        for (int rank = 0, count = ranks; rank < count; ++rank) {
            pointer[rank] = first_pixel + pixel_offsets[position[rank]];
        }
        pointer[ranks] = ground;
        for (int i = node_count - 1; i >= 0; --i) {
            const int rank = boundary_ranks[i];
            boundary.file(entry, level[rank], arc_base + arc[rank], pointer[rank]);
            pointer[rank] = ~entry++;
            below[rank] = rank;
        }
        for (int rank = 0, count = ranks; rank < count; ++rank) {
            parent[position[rank]] = pointer[below[rank]];
        }
    }
};

KERNEL count_scratch_bytes(Span<int64> count) { count[0] = sizeof(Tile) + alignof(Tile); }

// Write each box's own tree to `parent`, and file its boundary nodes. `ground` is the last pixel of
// key 0, or NONE. `pixel_offsets` is by position, and `border` lists the positions on a border.
KERNEL build_tiles(Span<const uint8> keys, int key_bytes, int ground, Span<const Box> boxes,
                 Layout layout, Span<const int> offsets, int slots, uint32 wanted,
                 Span<const Rule> rules, Span<const int> pixel_offsets, Span<const uint16> border,
                 Span<Entry> entries, Span<uint64> items, Span<int64> counts, Span<uint8> scratch,
                 Span<int> parent) {
    Tile& tile = *reinterpret_cast<Tile*>(scratch.data + -uint64(scratch.data) % alignof(Tile));
    for (int64 i = 0; i < boxes.size; ++i) {
        const Box box = boxes[i];
        with_keys(keys, key_bytes, [&](auto* image) { load_block(image, box, layout, tile.keys); });
        tile.select(layout, {offsets, slots, wanted, rules});
        if (tile.ranks) tile.sort();
        tile.join(offsets.data);
        tile.canonicalize();
        tile.trace_arcs(border);
        for (int p = 0; p < layout.positions; ++p) tile.parent[p] = ground;
        tile.file({entries, items, counts}, box.first_pixel, pixel_offsets.data, ground);
        for_each_row(box, layout, [&](int64 pixel, int64 position) {
            prefetch_later_row(&parent[pixel], box, layout);
            __builtin_memcpy(&parent[pixel], tile.parent + position, box.width * sizeof(int));
        });
    }
}

// The last pixel of key 0, or NONE.
KERNEL find_ground(Span<const uint8> bytes, int key_bytes, Span<int> ground) {
    constexpr int RUN = 1024;
    ground[0] = with_keys(bytes, key_bytes, [&](auto* keys) {
        int64 end = bytes.size / key_bytes;
        for (; end >= RUN; end -= RUN) {
            auto lowest = keys[end - RUN];
            for (int i = 0; i < RUN; ++i) lowest = min(lowest, keys[end - RUN + i]);
            if (lowest == 0) break;
        }
        while (end > 0 && keys[end - 1] != 0) --end;
        return end - 1;
    });
}
