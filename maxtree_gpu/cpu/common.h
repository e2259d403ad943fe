// What the CPU's kernels share.

#include "arrays.h"

constexpr int NONE = -1;

template <class T>
DEVICE T min(T a, T b) {
    return a < b ? a : b;
}

template <class T>
DEVICE T max(T a, T b) {
    return a > b ? a : b;
}

// `condition ? a : b` by masks, where the condition is too erratic to branch on.
template <class T>
DEVICE T choose(bool condition, T a, T b) {
    T mask = -T(condition);
    asm("" : "+r"(mask));  // or the compiler might make a branch of it again
    return b ^ ((a ^ b) & mask);
}

DEVICE int first_bit(uint64 bits) { return __builtin_ctzll(bits); }
DEVICE int count_bits(uint64 bits) { return __builtin_popcountll(bits); }

// Start loading a cell that will soon be needed. Its address need not be valid.
DEVICE void prefetch(const void* cell) {
    __builtin_prefetch(cell, 1);
}

// Keys arrive as their bytes. This calls `step` with a pointer of their real type.
template <class Step>
DEVICE auto with_keys(Span<const uint8> bytes, int key_bytes, Step step) {
    if (key_bytes == 1) return step(bytes.data);
    if (key_bytes == 2) return step(reinterpret_cast<const uint16*>(bytes.data));
    return step(reinterpret_cast<const uint32*>(bytes.data));
}

// Union-find with path halving. The first two steps are unconditional, and mostly enough.
template <class Index>
DEVICE uint32 find_root(Index* sets, uint32 member) {
    uint32 root = sets[sets[member]];
    while (sets[root] != root) root = sets[root] = sets[sets[root]];
    sets[member] = root;
    return root;
}

constexpr int WIDTH = 8;  // of a vector

template <class T>
struct Vector {
    typedef T Type __attribute__((vector_size(WIDTH * sizeof(T)), aligned(1), may_alias));
};

typedef Vector<uint32>::Type Words;
typedef Vector<int>::Type Mask;  // what a comparison gives: all ones where it holds

// The vector that starts at a cell.
template <class T>
DEVICE const typename Vector<T>::Type& vector_at(const T* cell) {
    return *reinterpret_cast<const typename Vector<T>::Type*>(cell);
}

template <class T>
DEVICE void store_vector(T* cell, typename Vector<T>::Type values) {
    *reinterpret_cast<typename Vector<T>::Type*>(cell) = values;
}

// For each byte, the numbers of its set bits.
struct SetBits {
    uint16 of[256][WIDTH] = {};

    constexpr SetBits() {
        for (int byte = 0; byte < 256; ++byte) {
            for (int bit = 0, count = 0; bit < WIDTH; ++bit) {
                if (byte >> bit & 1) of[byte][count++] = bit;
            }
        }
    }
};

constexpr SetBits SET_BITS;

// List `first` + the number of each lane whose bit is set, and return how many there are. This
// writes a whole vector, to spare a branch.
template <class T>
DEVICE int list_lanes(uint8 lanes, T first, T* list) {
    const auto numbers = vector_at(SET_BITS.of[lanes]);
    store_vector(list, __builtin_convertvector(numbers, typename Vector<T>::Type) + first);
    return count_bits(lanes);
}

// A bit for each lane that is negative.
DEVICE uint32 sign_bits(Mask values) {
#ifdef __AVX__
    return __builtin_ia32_movmskps256(Vector<float>::Type(values));
#elif defined(__SSE__)
    typedef float Half __attribute__((vector_size(16), aligned(1), may_alias));
    const Half* halves = reinterpret_cast<const Half*>(&values);
    return __builtin_ia32_movmskps(halves[0]) | __builtin_ia32_movmskps(halves[1]) << 4;
#else
    uint32 bits = 0;
    for (int lane = 0; lane < WIDTH; ++lane) bits |= (values[lane] < 0) << lane;
    return bits;
#endif
}
