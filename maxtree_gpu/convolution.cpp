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

// An item is a patch of pixels, whose vectors are summed side by side so that none waits for its
// last add. Along y it has two rows, which share what they load. Mirrored in convolution.py.
constexpr int VECTORS = 4, COLUMNS = VECTORS * LANES;

constexpr int AHEAD = 1024;  // pixels to the patch that is prefetched

// `read(i, k)` is the i-th vector, k pixels along the axis.
template <int COUNT, class Read, class Write>
DEVICE void filter(Span<const float> taps, Read read, Write write) {
    Floats sums[COUNT];
    for (int i = 0; i < COUNT; ++i) sums[i] = multiply(taps[0], read(i, 0));
    for (int k = 1; k < taps.size; ++k) {
        for (int i = 0; i < COUNT; ++i) {
            sums[i] = add(sums[i], multiply(taps[k], add(read(i, -k), read(i, k))));
        }
    }
    for (int i = 0; i < COUNT; ++i) write(i, sums[i]);
}

// Filter `source`, from its row `top` on, along the axis (DY, DX) into `result`. Only their first
// `width` columns count.
template <int DY, int DX>
DEVICE void filter_along(Plane<const float> source, int top, int width, Span<const float> taps,
                         Plane<float> result) {
    constexpr int ROWS = 1 + DY;
    const int64 reach = taps.size - 1, stride = int64(DY) * source.width + DX;

    const auto filter_inside = [&](int y, int x) {
        for (int k = 0; k < 2 * DX; ++k) prefetch(source[top + y] + x + AHEAD + k * COLUMNS / 2);
        const auto read = [&](int i, int k) {
            const float* vector = source[top + y + i / VECTORS] + x + i % VECTORS * LANES;
            return load_lanes<Floats>(vector + k * stride, 0, LANES);
        };
        filter<ROWS * VECTORS>(taps, read, [&](int i, Floats sums) {
            store_lanes(result[y + i / VECTORS] + x + i % VECTORS * LANES, 0, LANES, sums);
        });
    };
    const auto filter_vector_by_edge = [&](int y, int x) {
        const auto read = [&](int, int k) {
            if (!source.holds(top + y + DY * k, 0)) return Floats{};
            return load_lanes<Floats>(source[top + y + DY * k], x + DX * k, width);
        };
        filter<1>(taps, read, [&](int, Floats sums) { store_lanes(result[y], x, width, sums); });
    };

    const int down = (result.height - 1) / ROWS + 1, across = (width - 1) / VECTORS + 1;
    for_each_vector(down, across, [&](int patch_y, int patch_x) {
        const int y = patch_y * ROWS, x = patch_x * VECTORS;
        const int rows = minimum(ROWS, result.height - y), columns = minimum(COLUMNS, width - x);
        const int64 above = top + y, below = source.height - above - ROWS;
        if (rows == ROWS && minimum(above, below) >= DY * reach &&
            minimum(x, width - x - COLUMNS) >= DX * reach) {
            return filter_inside(y, x);
        }
        for (int dy = 0; dy < rows; ++dy) {
            for (int dx = 0; dx < columns; dx += LANES) filter_vector_by_edge(y + dy, x + dx);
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
