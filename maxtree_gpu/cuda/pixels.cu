// Work on pixel values, bit for bit as the CPU does it.

#include "common.cuh"

// CuPy compiles with denormals flushed to zero and multiply-adds fused. Naming the instruction
// escapes both.
__device__ inline float add(float a, float b) {
#ifdef __CUDA_ARCH__
    asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a + b;
#endif
}

__device__ inline float multiply(float a, float b) {
#ifdef __CUDA_ARCH__
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a * b;
#endif
}

// Filter along the axis that has this `length` and `stride`. `taps` runs from the centre outwards.
__global__ void convolve_axis(int64 count, const float* image, int length, int stride,
                              const float* taps, int radius, float* filtered) {
    const int64 pixel = thread_index();
    if (pixel >= count) return;
    const int place = int(pixel) / stride % length;
    float sum = multiply(taps[0], image[pixel]);
    for (int k = 1; k <= radius; ++k) {
        const float before = k <= place ? image[pixel - int64(k) * stride] : 0.0f;
        const float after = k < length - place ? image[pixel + int64(k) * stride] : 0.0f;
        sum = add(sum, multiply(taps[k], add(before, after)));
    }
    filtered[pixel] = sum;
}

constexpr uint32 SIGN = 0x80000000, INFINITE = 0x7f800000;

__global__ void float_keys(int64 count, const uint32* floats, uint32 floor_key, uint32* keys) {
    const int64 pixel = thread_index();
    if (pixel >= count) return;
    const uint32 bits = floats[pixel];
    const uint32 key = (bits & ~SIGN) > INFINITE ? 0 : bits > SIGN ? ~bits : bits | SIGN;
    keys[pixel] = key > floor_key ? key - floor_key : 0;
}
