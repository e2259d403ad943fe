// Floats as unsigned keys that keep their order. keys.py gives the formula.

#include "lanes.h"

constexpr uint32 SIGN = 0x80000000, INFINITE = 0x7f800000;

// An item is a vector of pixels.
KERNEL float_keys(Span<const uint32> floats, uint32 floor_key, Span<uint32> keys) {
    const int size = int(keys.size);
    for_each_item((keys.size + LANES - 1) / LANES, [&](int item) {
        const Words bits = load_lanes<Words>(floats.data, item * LANES, size);
        const Words key = where(bits > SIGN, ~bits, bits | SIGN);
        const Words floored = maximum(key, floor_key) - floor_key;
        store_lanes(keys.data, item * LANES, size, where((bits & ~SIGN) > INFINITE, 0u, floored));
    });
}
