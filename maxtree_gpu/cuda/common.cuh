// What every kernel needs.

#include "arrays.h"

[[maybe_unused]] constexpr int NONE = -1;

extern __shared__ uint64 shared_memory[];

__device__ inline int64 thread_index() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

// For cells that another thread may write during the same launch. No kernel relies on the order
// in which writes to different cells become visible: a stale value is always still a valid one.
template <class T>
__device__ inline T load(const T* cell) {
    return *static_cast<const volatile T*>(cell);
}

template <class T>
__device__ inline void store(T* cell, T value) {
    *static_cast<volatile T*>(cell) = value;
}

template <class T>
__device__ inline void exchange(T& a, T& b) {
    const T first = a;
    a = b;
    b = first;
}
