// Join the tiles' trees across their borders, with one sort and one union-find.
//
// A sweep over all entries, highest first, threads each onto its component. The union-find holds
// only arcs, which are few, and each tile's entries are visited in the order they were filed, so
// the sweep stays in cache however deep the tree is.

#include "boundary.h"
#include "stencil.h"

constexpr int GROUND = 0;      // the entry below all others: the pixels of key 0, if there are any
constexpr int LOOKAHEAD = 32;  // items: on a large image, more tiles take turns than the hardware
                               // can follow

// The edges of the block's pixels. Returns how many there are.
static int64 find_edges(const uint32* keys, Layout layout, Stencil stencil, uint32* edges) {
    int64 count = 0;
    for_each_occupied_vector(keys, layout, [&](int64 p) {
        const Words found = stencil.edges(keys + p) & Words(vector_at(keys + p) != 0);
        for (int lane = 0; lane < WIDTH; ++lane) count += count_bits(found[lane]);
        store_vector(edges + p, found);
    });
    return count;
}

// Each box is two layers of pixels that face across a border. File a link for each edge between
// them that no higher path makes needless. `scratch` has three rows, each with room for a block.
KERNEL link_borders(Span<const uint8> image, int key_bytes, Span<const int> parent,
                  Span<const Box> boxes, Layout layout, Span<const int> offsets, int slots,
                  uint32 wanted, Span<const Rule> rules, Span<Entry> entries, Span<uint64> items,
                  Span<int64> counts, Plane<uint32> scratch) {
    const Boundary boundary = {entries, items, counts};
    uint32 *keys = scratch[0], *pointers = scratch[1], *edges = scratch[2];
    const auto arc_at = [&](int64 p) { return entries[~pointers[p]].own; };
    for (int64 i = 0; i < boxes.size; ++i) {
        with_keys(image, key_bytes, [&](auto* all) { load_block(all, boxes[i], layout, keys); });
        load_block(parent.data, boxes[i], layout, pointers);
        const int64 links = find_edges(keys, layout, {offsets, slots, wanted, rules}, edges);
        int entry = boundary.reserve_entries(links);
        if (entry == NONE) return;
        for_each_occupied_vector(keys, layout, [&](int64 start) {
            for (uint32 lanes = sign_bits(vector_at(edges + start) != 0); lanes;
                 lanes &= lanes - 1) {
                const int64 p = start + first_bit(lanes);
                for (uint32 left = edges[p]; left; left &= left - 1) {
                    const int64 q = p + offsets[first_bit(left)];
                    boundary.file(entry++, keys[p], arc_at(p), ~arc_at(q));
                }
            }
        });
    }
}

// The two halves of a pass of a radix sort. There is a counter, or a place, for each digit.
KERNEL count_digits(Span<const uint64> items, int shift, Span<uint32> counts) {
    for (int64 i = 0; i < items.size; ++i) ++counts[items[i] >> shift & (counts.size - 1)];
}

KERNEL scatter_by_digit(Span<const uint64> items, int shift, Span<uint32> places,
                      Span<uint64> target) {
    for (int64 i = 0; i < items.size; ++i) {
        const uint64 item = items[i];
        target[places[item >> shift & (places.size - 1)]++] = item;
    }
}

// Put `entry` below `above`. If they are one node, hand down its last pixel so far.
DEVICE int hang(Entry& above, bool same_key, int entry) {
    const int last_pixel = above.own;
    const int same_node = -int(same_key);  // a mask, because ties are too erratic to branch on
    above = {last_pixel | same_node, entry};
    return last_pixel | ~same_node;
}

// Highest first, hang each entry below the lowest entry so far of the arcs that it touches.
// `arcs` has three rows, with a column for each arc.
KERNEL thread_entries(Span<const uint64> items, Span<Entry> entries, Plane<uint32> arcs) {
    uint32 *sets = arcs[0], *lowest = arcs[1], *lowest_key = arcs[2];
    for (int arc = 0; arc < arcs.width; ++arc) {
        sets[arc] = arc, lowest[arc] = GROUND, lowest_key[arc] = 0;
    }
    for (int64 i = 0; i < items.size; ++i) {
        prefetch(&entries[uint32(items[min(i + LOOKAHEAD, items.size - 1)])]);
        const uint32 entry = items[i], key = ~items[i] >> 32;
        const auto hang_below = [&](uint32 set) {
            return hang(entries[lowest[set]], lowest_key[set] == key, entry);
        };
        uint32 root = find_root(sets, entries[entry].own);
        int last_pixel = entries[entry].other;
        if (last_pixel < 0) {
            const uint32 other = find_root(sets, ~last_pixel), younger = max(root, other);
            last_pixel = NONE;  // a link has no pixel of its own
            if (other != root) {
                sets[younger] = root = min(root, other);
                last_pixel = hang_below(younger);
            }
        }
        entries[entry] = {max(last_pixel, hang_below(root)), GROUND};
        lowest[root] = entry, lowest_key[root] = key;
    }
}

// Lowest first, so that the entry below is resolved already. `ground` is the last pixel of key 0.
KERNEL resolve_entries(Span<const uint64> items, int ground, Span<Entry> entries) {
    entries[GROUND] = {ground, NONE};
    for (int64 i = items.size - 1; i >= 0; --i) {
        prefetch(&entries[uint32(items[max<int64>(i - LOOKAHEAD, 0)])]);
        Entry& entry = entries[uint32(items[i])];
        const int own = entry.own, same_node = own >> 31;
        const Entry below = entries[entry.other];
        entry.own = (below.own & same_node) | (own & ~same_node);
        entry.other = (below.other & same_node) | (below.own & ~same_node);
    }
    entries[GROUND] = {NONE, NONE};
}

// Replace each reference to an entry by the pixel that it means.
KERNEL flatten_tiles(Span<const Box> boxes, Layout layout, Span<const Entry> entries,
                   Span<int> parent) {
    // A finished pointer looks up GROUND, whose NONE loses to it: no branch to mispredict.
    const auto resolve = [&](int64 pixel) {
        const Entry entry = entries[max(~parent[pixel], GROUND)];
        parent[pixel] = max(parent[pixel], choose(entry.own == pixel, entry.other, entry.own));
    };
    for (int64 i = 0; i < boxes.size; ++i) {
        const Box box = boxes[i];
        for_each_row(box, layout, [&](int64 pixel, int64) {
            prefetch_later_row(&parent[pixel], box, layout);
            const int64 end = pixel + box.width;
            for (; pixel + WIDTH <= end; pixel += WIDTH) {
                if (!sign_bits(vector_at(&parent[pixel]))) continue;  // as most are, above a floor
                for (int lane = 0; lane < WIDTH; ++lane) resolve(pixel + lane);
            }
            for (; pixel < end; ++pixel) resolve(pixel);
        });
    }
}
