// The front that orders the faces of a tree of shapes. propagation.py defines its words.

#include "common.h"

constexpr int END = -1, UNSEEN = -2;  // mirrors propagation.py

// A binary min-heap that starts at index 1.
struct Heap {
    int64* values;
    int64 size = 0;

    DEVICE void push(int64 value) {
        int64 at = ++size;
        for (; at > 1 && values[at / 2] > value; at /= 2) values[at] = values[at / 2];
        values[at] = value;
    }

    DEVICE int64 pop() {
        const int64 least = values[1], last = values[size--];
        int64 at = 1;
        while (2 * at <= size) {
            // At worst the second child is `last`, in its old place.
            const int64 child = 2 * at + (values[2 * at + 1] < values[2 * at]);
            if (values[child] >= last) break;
            values[at] = values[child];
            at = child;
        }
        values[at] = last;
        return least;
    }
};

// The level nearest to `level` among those that the face spans.
DEVICE uint32 nearest_level(Plane<const uint32> ranks, int y, int x, uint32 level) {
    const uint32 *top = ranks[y >> 1], *bottom = ranks[(y + 1) >> 1];
    const int left = x >> 1, right = (x + 1) >> 1;
    const uint32 a = top[left], b = top[right], c = bottom[left], d = bottom[right];
    return min(max(level, min(min(a, b), min(c, d))), max(max(a, b), max(c, d)));
}

// Each level has a queue, a list linked through `faces`: a face holds its link until its turn. The
// other levels with faces waiting are in two heaps, those above the front's and, negated, those
// below it. `heaps` has a row for each.
KERNEL propagate(Plane<const uint32> ranks, Span<int> faces, Span<int> queues, Plane<int64> heaps) {
    const int stride = 2 * ranks.width - 1;
    Heap higher = {heaps[0]}, lower = {heaps[1]};
    uint32 level = ranks[0][0];
    queues[level] = stride + 1, faces[stride + 1] = END;
    for (int step = 0;; ++step) {
        while (queues[level] != END) {
            const int face = queues[level], y = uint32(face) / stride, x = face - y * stride;
            queues[level] = faces[face], faces[face] = step;
            const auto reach = [&](int dy, int dx) {
                const int neighbour = face + dy * stride + dx;
                if (faces[neighbour] != UNSEEN) return;
                const uint32 nearest = nearest_level(ranks, y + dy, x + dx, level);
                const int waiting = queues[nearest];
                faces[neighbour] = waiting, queues[nearest] = neighbour;
                if ((waiting != END) | (nearest == level)) return;
                nearest > level ? higher.push(nearest) : lower.push(-int64(nearest));
            };
            reach(-1, 0), reach(1, 0), reach(0, -1), reach(0, 1);
        }
        if (!higher.size && !lower.size) return;
        level = higher.size ? higher.pop() : -lower.pop();
    }
}
