// The two passes of a separable filter. convolution.py gives the formula.
// `taps` runs from the centre outwards.

#include "lanes.h"

// CuPy compiles with denormals flushed to zero. Naming the instruction escapes that.
DEVICE Floats add(Floats a, Floats b) {
#ifdef __CUDA_ARCH__
    asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a + b;
#endif
}

DEVICE Floats multiply(float tap, Floats values) {
#ifdef __CUDA_ARCH__
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(values) : "f"(tap));
    return values;
#else
    return tap * values;
#endif
}

constexpr int VECTORS = 4;              // summed side by side, so that none waits for its last add
constexpr int PIECE = VECTORS * LANES;  // of a row: an item. Mirrors convolution.py

// Write `count` vectors from `row[x]` on. `read(i, k)` is the i-th, k pixels along the axis.
template <int COUNT, class Read>
DEVICE void filter(Span<const float> taps, Read read, float* row, int x, int width) {
    Floats sums[COUNT];
    for (int i = 0; i < COUNT; ++i) sums[i] = multiply(taps[0], read(i, 0));
    for (int k = 1; k < taps.size; ++k) {
        for (int i = 0; i < COUNT; ++i) {
            sums[i] = add(sums[i], multiply(taps[k], add(read(i, -k), read(i, k))));
        }
    }
    for (int i = 0; i < COUNT; ++i) store_lanes(row, x + i * LANES, width, sums[i]);
}

// Filter `source`, from its row `top` on, along the axis (DY, DX) into `result`. Beyond its first
// `width` columns either may have spare ones.
template <int DY, int DX>
DEVICE void filter_along(Plane<const float> source, int top, int width, Span<const float> taps,
                         Plane<float> result) {
    const int64 reach = taps.size - 1, stride = int64(DY) * source.width + DX;
    for_each_vector(result.height, (width - 1) / VECTORS + 1, [&](int row, int quarter_x) {
        const int y = top + row, x = quarter_x * VECTORS;
        if (y >= DY * reach && y < source.height - DY * reach && x >= DX * reach &&
            x <= width - PIECE - DX * reach) {
            const auto read = [&](int i, int k) {
                return load_lanes<Floats>(source[y] + x + i * LANES + k * stride, 0, LANES);
            };
            return filter<VECTORS>(taps, read, result[row] + x, 0, PIECE);
        }
        for (int done = 0; done < minimum(PIECE, width - x); done += LANES) {
            const auto read = [&](int, int k) {
                if (!source.holds(y + DY * k, 0)) return Floats{};
                return load_lanes<Floats>(source[y + DY * k], x + done + DX * k, width);
            };
            filter<1>(taps, read, result[row], x + done, width);
        }
    });
}

KERNEL filter_rows(Plane<const float> image, Span<const float> taps, Plane<float> smoothed) {
    filter_along<0, 1>(image, 0, image.width, taps, smoothed);
}

KERNEL filter_columns(Plane<const float> smoothed, int top, Span<const float> taps,
                    Plane<float> result) {
    filter_along<1, 0>(smoothed, top, result.width, taps, result);
}
