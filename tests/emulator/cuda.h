// As much of CUDA C++ as the kernels use, for g++. Compiled with -fsanitize=thread, which makes
// every load and store call scheduler.cpp.

#include <type_traits>
#include <utility>

extern "C" {
unsigned emulator_thread(), emulator_block(), emulator_block_size();
void emulator_barrier(int line);
void emulator_atomic(void* cell, int bytes);
const unsigned long long* emulator_exchange(unsigned members, unsigned long long value);
}

struct Index {
    unsigned x;
};

#define threadIdx (Index{emulator_thread()})
#define blockIdx (Index{emulator_block()})
#define blockDim (Index{emulator_block_size()})
#define __global__ __attribute__((noipa))
#define __CUDACC_RTC__
#define __device__
#define __shared__
#define __launch_bounds__(threads)
#define __syncthreads() emulator_barrier(__LINE__)
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __dsqrt_rn __builtin_sqrt
#define __fsqrt_rn __builtin_sqrtf
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __float_as_int(value) __builtin_bit_cast(int, value)
#define UNINTERRUPTED __attribute__((no_sanitize_thread, noipa))

#define ATOMIC(name, result)                                       \
    template <class T>                                             \
    UNINTERRUPTED T name(T* cell, std::type_identity_t<T> value) { \
        emulator_atomic(cell, sizeof(T));                          \
        const T old = *cell;                                       \
        *cell = result;                                            \
        return old;                                                \
    }

ATOMIC(atomicAdd, old + value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)

template <class T>
UNINTERRUPTED T atomicCAS(T* cell, T expected, T value) {
    emulator_atomic(cell, sizeof(T));
    const T old = *cell;
    if (old == expected) *cell = value;
    return old;
}

template <class T>
UNINTERRUPTED T __shfl_sync(unsigned members, T value, int from) {
    unsigned long long bytes = 0;
    __builtin_memcpy(&bytes, &value, sizeof(T));
    const unsigned long long* posted = emulator_exchange(members, bytes);
    __builtin_memcpy(&value, &posted[from % 8], sizeof(T));
    return value;
}

#define __shfl_xor_sync(members, value, bit) __shfl_sync(members, value, threadIdx.x ^ (bit))

UNINTERRUPTED inline bool __any_sync(unsigned members, bool holds) {
    const unsigned long long* posted = emulator_exchange(members, holds);
    for (int lane = 0; lane < 8; ++lane) holds |= posted[lane];
    return holds;
}

namespace emulator {

// What a kernel takes, so that Python can refuse arguments that a GPU would misread.
struct Parameter {
    bool is_pointer;
    char kind;  // as NumPy's dtype.kind
    short bytes;
};

template <class P, class T = std::remove_cv_t<std::remove_pointer_t<P>>>
constexpr Parameter describe = {std::is_pointer_v<P>,
                                std::is_class_v<T>            ? 'V'
                                : std::is_same_v<T, bool>     ? 'b'
                                : std::is_floating_point_v<T> ? 'f'
                                : std::is_signed_v<T>         ? 'i'
                                                              : 'u',
                                sizeof(T)};

struct Kernel {
    void (*call)(void** arguments);
    const Parameter* parameters;
    long count;
};

template <auto function>
struct Entry;

template <class... P, void (*function)(P...)>
struct Entry<function> {
    template <std::size_t... i>
    UNINTERRUPTED static void unpack(void** arguments, std::index_sequence<i...>) {
        function(*static_cast<P*>(arguments[i])...);
    }
    static void call(void** arguments) { unpack(arguments, std::index_sequence_for<P...>{}); }
    static constexpr Parameter parameters[] = {describe<P>...};
    static constexpr Kernel kernel = {call, parameters, sizeof...(P)};
};

}  // namespace emulator
