#include "lanes.h"

// The median of up to N values in each lane. Those that are missing go to either end in turn.
template <int N>
struct Median {
    Floats sorted[N], end = filled(1e30f), known = {};

    // For k from 0 to N - 1.
    DEVICE void insert(int k, Floats value, Mask is_known) {
        sorted[k] = where(is_known, value, end);
        end = where(is_known, end, -end);
        known += where(is_known, filled(1), 0.0f);
        for (int i = k; i > 0; --i) {
            const Floats least = minimum(sorted[i - 1], sorted[i]);
            sorted[i] = maximum(sorted[i - 1], sorted[i]);
            sorted[i - 1] = least;
        }
    }

    DEVICE Floats value() const {
        const Mask even = end > 0.0f;
        return (where(even, sorted[(N - 1) / 2], sorted[N / 2 - 1]) +
                where(even, sorted[N / 2], sorted[(N - 1) / 2])) *
               0.5f;
    }
};
