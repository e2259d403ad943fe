// A box of the image, copied to a flat block with a margin of zeros, and the edges of its pixels.
// A *position* is an index into the block. stencil.py says which edges a pixel needs.

#include "common.h"

// An image is a volume one pixel deep.
RECORD Box {
    int first_pixel, depth, height, width;
};

// How the boxes of one tiling.Boxes lie in the image and in the block.
RECORD Layout {
    int pixel_z, pixel_y, pixel_x;  // strides
    int position_z, position_y;     // the same; along x it is 1
    int first_position, positions;
};

// An edge is dropped if all of some slots are higher, and any of some others. These are masks.
RECORD Rule {
    uint32 edge, all_of, any_of;
};

constexpr int ITSELF = 31;     // mirrors stencil.py
constexpr int ROWS_AHEAD = 8;  // a box's rows are too short for the hardware to fetch in time

// Calls `step(pixel, position)` with the start of each row.
template <class Step>
DEVICE void for_each_row(Box box, Layout layout, Step step) {
    for (int64 z = 0; z < box.depth; ++z) {
        for (int64 y = 0; y < box.height; ++y) {
            step(box.first_pixel + z * layout.pixel_z + y * layout.pixel_y,
                 layout.first_position + z * layout.position_z + y * layout.position_y);
        }
    }
}

template <class T>
DEVICE void prefetch_later_row(const T* row, Box box, Layout layout) {
    row += ROWS_AHEAD * int64(layout.pixel_y);
    for (int x = 0; x < box.width; x += 64 / sizeof(T)) prefetch(row + x);
}

// The block has room for a vector beyond its positions.
template <class T, class Word>
DEVICE void load_block(const T* image, Box box, Layout layout, Word* __restrict block) {
    int64 filled = 0;
    for_each_row(box, layout, [&](int64 pixel, int64 position) {
        const T* row = image + pixel;
        while (filled < position) block[filled++] = 0;
        if (layout.pixel_x == 1) {
            prefetch_later_row(row, box, layout);
            for (int x = 0; x < box.width; ++x) block[position + x] = row[x];
        } else {
            for (int64 x = 0; x < box.width; ++x) block[position + x] = row[x * layout.pixel_x];
        }
        filled += box.width;
    });
    while (filled < int64(layout.positions) + WIDTH) block[filled++] = 0;
}

struct Stencil {
    Span<const int> offsets;  // from a position to each slot
    int slots;
    uint32 wanted;  // the slots that may be edges
    Span<const Rule> rules;

    // For a vector of pixels, the masks of the slots that they must be joined to. Of two equal keys
    // the earlier is the higher. A mask means nothing where the key is 0.
    DEVICE Words edges(const uint32* keys) const {
        const Words own = vector_at(keys);
        Words higher = {};
        for (int slot = slots - 1; slot >= 0; --slot) {
            const int offset = offsets[slot];
            const Mask is_higher = vector_at(keys + offset) > (offset < 0 ? own - 1 : own);
            higher += higher - Words(is_higher);
        }
        Words kept = higher & wanted;
        for (int64 i = 0; i < rules.size; ++i) {
            const Rule rule = rules[i];
            const Mask joined = ((~higher & rule.all_of) == 0) & ((higher & rule.any_of) != 0);
            kept &= ~(Words(joined) & rule.edge);
        }
        return kept;
    }
};

// Calls `step(position)` for each vector that holds a key other than 0. Above a floor most do not,
// and which do is unpredictable, so they are sifted 64 at a time without a branch.
template <class Step>
DEVICE void for_each_occupied_vector(const uint32* keys, Layout layout, Step step) {
    const int64 end = layout.positions - layout.first_position;
    for (int64 start = layout.first_position; start < end; start += 64 * WIDTH) {
        uint64 occupied = 0;
        for (int i = min<int64>((end - start - 1) / WIDTH, 63); i >= 0; --i) {
            const uint32 zeros = sign_bits(vector_at(keys + start + i * WIDTH) == 0);
            occupied += occupied + (zeros != (1 << WIDTH) - 1);
        }
        for (; occupied; occupied &= occupied - 1) step(start + first_bit(occupied) * WIDTH);
    }
}
