// One source for the host and the card.
//
// A kernel's work is split into items, and each item is done by a team of LANES lanes: one vector
// on the host, and LANES threads of a warp on the card. A `Floats` holds a number for each lane. A
// plain `float` must be the same in all of them, so that a team always takes one path together.
//
// Every device gives the same bits, because sums over lanes have one order, no multiply is fused
// with an add, and no library function is called. The card flushes denormals to zero, so keep
// numbers near one.

#include "arrays.h"

constexpr int LANES = 8;

#if defined(__CUDA_ARCH__) || defined(__clang__)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#endif

#ifdef __CUDACC_RTC__

typedef float Floats;
typedef double Doubles;
typedef int Ints;
typedef uint32 Words;
typedef bool Mask;

DEVICE Ints lane_index() { return threadIdx.x % LANES; }
DEVICE unsigned team_bits() { return ((1u << LANES) - 1) << (threadIdx.x % 32 - lane_index()); }

template <class To, class From>
DEVICE To convert(From value) {
    return To(value);
}

template <class T>
DEVICE T swap_lanes(T value, int distance) {
    return __shfl_xor_sync(team_bits(), value, distance);
}

template <class T>
DEVICE T in_lane(T value, int) {
    return value;
}

template <class T>
DEVICE void set_lane(T& values, int, T value) {
    values = value;
}

DEVICE Floats pair_sums(Floats a, Floats b) {
    const int from = threadIdx.x % 32 - lane_index() + 2 * lane_index() % LANES;
    a = __shfl_sync(team_bits(), a + swap_lanes(a, 1), from);
    b = __shfl_sync(team_bits(), b + swap_lanes(b, 1), from);
    return lane_index() < LANES / 2 ? a : b;
}

template <class T>
DEVICE T take_lanes(T value, Ints from) {
    return __shfl_sync(team_bits(), value, threadIdx.x % 32 - lane_index() + from);
}

template <class T>
DEVICE T gather(const T* row, Ints x) {
    return row[x];
}

DEVICE void prefetch(const void*) {}

DEVICE bool any(Mask mask) { return __any_sync(team_bits(), mask); }
DEVICE double square_root(double value) { return __dsqrt_rn(value); }
DEVICE float not_a_number() { return __int_as_float(0x7FC00000); }
DEVICE float square_root(float value) { return __fsqrt_rn(value); }
DEVICE Floats from_bits(Ints bits) { return __int_as_float(bits); }
DEVICE int to_bits(float value) { return __float_as_int(value); }

template <class Step>
DEVICE void for_each_lane(Mask mask, Step step) {
    if (mask) step(lane_index());
}

template <class Step>
DEVICE void for_each_item(int64 count, Step step) {
    const int64 item = (int64(blockIdx.x) * blockDim.x + threadIdx.x) / LANES;
    if (item < count) step(int(item));
}

template <class Step>
DEVICE void for_each_vector(int height, int width, Step step) {
    const int across = (width + LANES - 1) / LANES;
    for_each_item(int64(height) * across, [&](int i) { step(i / across, i % across * LANES); });
}

template <class Lanes, class T>
DEVICE Lanes load_lanes(const T* row, int x, int width) {
    x += lane_index();
    return x >= 0 && x < width ? Lanes(row[x]) : Lanes(0);
}

template <class T, class Lanes>
DEVICE void store_lanes(T* row, int x, int width, Lanes values) {
    x += lane_index();
    if (x < width) row[x] = T(values);
}

DEVICE void add_atomically(int* cell, int value) { atomicAdd(cell, value); }
DEVICE void add_atomically(int64* cell, int64 value) { atomicAdd((uint64*)cell, uint64(value)); }

DEVICE void raise_atomically(int* cell, int value) { atomicMax(cell, value); }

DEVICE void add_lanes_atomically(int* row, int x, int width, Ints values) {
    if (values != 0 && x + lane_index() < width) atomicAdd(row + x + lane_index(), values);
}

#else

template <class T>
struct Vector {
    typedef T Aligned __attribute__((vector_size(LANES * sizeof(T))));
    typedef T Unaligned __attribute__((vector_size(LANES * sizeof(T)), aligned(1), may_alias));
};

typedef Vector<float>::Aligned Floats;
typedef Vector<double>::Aligned Doubles;
typedef Vector<int>::Aligned Ints;
typedef Vector<uint32>::Aligned Words;
typedef Ints Mask;

DEVICE Ints lane_index() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }

template <class To, class From>
DEVICE To convert(From values) {
    return __builtin_convertvector(values, To);
}

// Each lane takes the value of the lane whose number differs from its own in one bit.
template <class T>
DEVICE T swap_lanes(T v, int bit) {
    return bit == 1   ? __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6)
           : bit == 2 ? __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5)
                      : __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3);
}

// These two are for the steps of `for_each_lane`.
template <class T>
DEVICE auto in_lane(T values, int lane) {
    return values[lane];
}

template <class T, class Number>
DEVICE void set_lane(T& values, int lane, Number value) {
    values[lane] = value;
}

DEVICE unsigned mask_bits(Mask mask) {
#ifdef __AVX__
    return __builtin_ia32_movmskps256(Floats(mask));
#else
    unsigned bits = 0;
    for (int lane = 0; lane < LANES; ++lane) bits |= (mask[lane] & 1) << lane;
    return bits;
#endif
}

// Of neighbouring lanes: those of `a`, then those of `b`.
DEVICE Floats pair_sums(Floats a, Floats b) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14) +
           __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
}

// Each lane takes the value of the lane that `from` names.
template <class T>
DEVICE T take_lanes(T values, Ints from) {
#ifdef __AVX2__
    return T(__builtin_ia32_permvarsi256(Ints(values), from));
#else
    return T{values[from[0]], values[from[1]], values[from[2]], values[from[3]],
             values[from[4]], values[from[5]], values[from[6]], values[from[7]]};
#endif
}

// Start loading what will soon be read, where a CPU could not foresee it. Any address will do.
DEVICE void prefetch(const void* address) {
    __builtin_prefetch(address);
}

template <class T>
DEVICE auto gather(const T* row, Ints x) {
    return typename Vector<T>::Aligned{row[x[0]], row[x[1]], row[x[2]], row[x[3]],
                                       row[x[4]], row[x[5]], row[x[6]], row[x[7]]};
}

DEVICE bool any(Mask mask) { return mask_bits(mask); }
DEVICE double square_root(double value) { return __builtin_sqrt(value); }
DEVICE float not_a_number() { return __builtin_nanf(""); }
DEVICE float square_root(float value) { return __builtin_sqrtf(value); }
DEVICE Floats from_bits(Ints bits) { return Floats(bits); }
DEVICE int to_bits(float value) { return __builtin_bit_cast(int, value); }

DEVICE Floats square_root(Floats values) {
#ifdef __clang__
    return __builtin_elementwise_sqrt(values);
#else
    for (int lane = 0; lane < LANES; ++lane) values[lane] = square_root(values[lane]);
    return values;
#endif
}

// Each chosen lane goes its own way through `step(lane)`, in which no team operation may be used.
template <class Step>
DEVICE void for_each_lane(Mask mask, Step step) {
    for (unsigned bits = mask_bits(mask); bits; bits &= bits - 1) step(__builtin_ctz(bits));
}

// A team runs `step(item)` for each item. They run in any order, or all at once.
template <class Step>
DEVICE void for_each_item(int64 count, Step step) {
    for (int item = 0; item < count; ++item) step(item);
}

// The items are an image's runs of LANES pixels, and `step(y, x)` is given each one's first.
template <class Step>
DEVICE void for_each_vector(int height, int width, Step step) {
    for (int y = 0; y < height; ++y) {
        for (int x = 0; x < width; x += LANES) step(y, x);
    }
}

template <class Lanes, class T>
__attribute__((noinline)) static Lanes load_some_lanes(const T* row, int x, int width) {
    Lanes values = {};
    for (int lane = 0; lane < LANES; ++lane) {
        if (x + lane >= 0 && x + lane < width) values[lane] = row[x + lane];
    }
    return values;
}

template <class Lanes, class T>
DEVICE Lanes load_lanes(const T* row, int x, int width) {
    if (__builtin_expect(x < 0 || x > width - LANES, 0)) {
        return load_some_lanes<Lanes>(row, x, width);
    }
    return convert<Lanes>(*reinterpret_cast<const typename Vector<T>::Unaligned*>(row + x));
}

template <class T, class Lanes>
DEVICE void store_lanes(T* row, int x, int width, Lanes values) {
    if (__builtin_expect(x <= width - LANES, 1)) {
        *reinterpret_cast<typename Vector<T>::Unaligned*>(row + x) =
            convert<typename Vector<T>::Aligned>(values);
    } else {
        for (int lane = 0; lane < width - x; ++lane) row[x + lane] = values[lane];
    }
}

// For the steps of `for_each_lane`. On the host a kernel has one thread.
template <class T>
DEVICE void add_atomically(T* cell, T value) {
    *cell += value;
}

DEVICE void raise_atomically(int* cell, int value) {
    if (value > *cell) *cell = value;
}

// To the cells from x, which is not negative, to the right. The sums wrap around.
DEVICE void add_lanes_atomically(int* row, int x, int width, Ints values) {
    store_lanes(row, x, width, Ints(Words(load_lanes<Ints>(row, x, width)) + Words(values)));
}

#endif

// Each lane takes one of `count` points, and goes its own way through `step(point)`.
template <class Step>
DEVICE void for_each_point(int64 count, Step step) {
    for_each_vector(1, count, [&](int, int first) {
        for_each_lane(first + lane_index() < int(count), [&](int lane) { step(first + lane); });
    });
}

// The pixels from (x, y) to the right. Those outside the plane read as zero.
template <class Lanes = Floats, class T>
DEVICE Lanes load(Plane<T> plane, int y, int x) {
    if (y < 0 || y >= plane.height) return Lanes{};
    return load_lanes<Lanes>(plane[y], x, plane.width);
}

template <class Lanes = Doubles>
DEVICE Lanes load(RealPlane plane, int y, int x) {
    return plane.is_double ? load<Lanes>(plane.as<double>(), y, x)
                           : load<Lanes>(plane.as<float>(), y, x);
}

// Lanes beyond the plane's right edge are dropped.
template <class T, class Lanes>
DEVICE void store(Plane<T> plane, int y, int x, Lanes values) {
    store_lanes(plane[y], x, plane.width, values);
}

template <class T, class Number>
DEVICE void add_to_lane(T& values, int lane, Number value) {
    set_lane(values, lane, in_lane(values, lane) + value);
}

DEVICE Floats reversed(Floats values) {
    return swap_lanes(swap_lanes(swap_lanes(values, 1), 2), 4);
}

DEVICE Floats filled(float value) { return Floats{} + value; }
DEVICE Floats lane_offsets() { return convert<Floats>(lane_index()); }

// These take numbers or lanes, and are named as in NumPy.
template <class M, class A, class B>
DEVICE auto where(M mask, A a, B b) {
    return mask ? a : b;
}

template <class A, class B>
DEVICE auto minimum(A a, B b) {
    return a < b ? a : b;
}

template <class A, class B>
DEVICE auto maximum(A a, B b) {
    return a > b ? a : b;
}

template <class T, class Limit>
DEVICE T clip(T value, Limit low, Limit high) {
    return minimum(maximum(value, low), high);
}

template <class T>
DEVICE T absolute(T value) {
    return maximum(value, -value);
}

template <class T>
DEVICE T square(T value) {
    return value * value;
}

DEVICE int round_down(float value) { return int(value) - (value < float(int(value))); }
DEVICE int round_nearest(float value) { return round_down(value + 0.5f); }

template <class T, class Join>
DEVICE auto reduce_lanes(T values, Join join) {
    values = join(values, swap_lanes(values, 4));
    values = join(values, swap_lanes(values, 2));
    return in_lane(join(values, swap_lanes(values, 1)), 0);
}

template <class T>
DEVICE auto sum(T values) {
    return reduce_lanes(values, [](T a, T b) { return a + b; });
}

template <class T>
DEVICE auto highest(T values) {
    return reduce_lanes(values, [](T a, T b) { return maximum(a, b); });
}

template <class T>
DEVICE auto lowest(T values) {
    return reduce_lanes(values, [](T a, T b) { return minimum(a, b); });
}

// exp(-q / 2) for q >= 0, to 5 parts in a million. It stops falling at 2^-40, far above denormals.
DEVICE Floats gaussian(Floats q) {
    const Floats halvings = minimum(q * 0.72134752f, 40.0f);
    const Ints whole = convert<Ints>(halvings);
    const Floats f = halvings - convert<Floats>(whole);
    const Floats rest =
        1.0f + f * (-0.69305994f + f * (0.23944857f + f * (-0.05322471f + f * 0.00683834f)));
    return rest * from_bits((127 - whole) << 23);
}

// For |x| < 27, as exact as `gaussian`.
DEVICE float exponential(float x) {
    const float falling = in_lane(gaussian(filled(2 * absolute(x))), 0);
    return x > 0 ? 1 / falling : falling;
}

// For x > 0, to within 0.006.
DEVICE float logarithm(float x) {
    const int bits = to_bits(x);
    const float fraction = (bits & 0x7FFFFF) * (1.0f / 0x800000);
    return 0.69314718f * ((bits >> 23) - 127 + fraction * (1.3466f - 0.3466f * fraction));
}
