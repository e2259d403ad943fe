// What a kernel is given. Python reads each KERNEL's signature, and each RECORD's fields, from the
// source, and checks every call against them.

// NVRTC has no <cstdint>; these are named as NumPy names them.
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef long long int64;

#define RECORD struct  // of plain numbers, with no padding between them

#ifdef __CUDACC_RTC__
#define DEVICE __device__ inline
#define KERNEL extern "C" __global__ void
#else
#define DEVICE __attribute__((always_inline, flatten)) inline  // so that its steps are inlined too
#define KERNEL extern "C" __attribute__((visibility("default"), flatten)) void
#endif

// A contiguous 1-D array.
template <class T>
struct Span {
    T* data;
    int64 size;

    DEVICE T& operator[](int64 i) const { return data[i]; }
};

// A contiguous 2-D array, indexed as plane[y][x].
template <class T>
struct Plane {
    T* data;
    int height, width;

    DEVICE T* operator[](int y) const { return data + int64(y) * width; }
    DEVICE bool holds(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width; }
};

// A read-only plane of float32 or of float64.
struct RealPlane {
    const void* data;
    int height, width;
    int64 is_double;

    template <class T>
    DEVICE Plane<const T> as() const {
        return {static_cast<const T*>(data), height, width};
    }
};
