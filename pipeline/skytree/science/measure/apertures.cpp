// Sums in round apertures: sharp-edged with exact pixel overlaps, or weighted by Gaussians.

#include "stamp.h"

RECORD Sum {
    float light, variance;
};

// For 0 <= x <= 1, to 2e-8 (Abramowitz and Stegun 4.4.46).
template <class T>
DEVICE T arc_sine(T x) {
    T series = x * -0.0012624911f + 0.0066700901f;
    series = ((series * x - 0.0170881256f) * x + 0.0308918810f) * x - 0.0501743046f;
    series = ((series * x + 0.0889789874f) * x - 0.2145988016f) * x + 1.5707963050f;
    return 1.5707963268f - square_root(1.0f - x) * series;
}

// A pixel's edge, across a circle of radius 1.
template <class T>
struct Edge {
    T offset, distance, half_chord;
    T under_arc;  // the quadrant's area between the centre and this edge

    DEVICE Edge(T at)
        : offset(at),
          distance(minimum(absolute(at), 1.0f)),
          half_chord(square_root(1.0f - square(distance))),
          under_arc((distance * half_chord + arc_sine(distance)) * 0.5f) {}
};

// The circle's signed area in the rectangle from its centre to where two edges meet.
DEVICE Floats corner_area(Edge<Floats> column, Edge<float> row) {
    const Floats area = where(column.distance <= row.half_chord, column.distance * row.distance,
                              column.under_arc + (row.under_arc - 0.7853981634f));
    return where(column.offset * row.offset < 0.0f, -area, area);
}

KERNEL sum_circles(Plane<const float> image, Plane<const float> weight, Plane<const int> labels,
                 Span<const Target> targets, Span<const Model> models, Plane<const Blur> table,
                 float radius, Span<Sum> sums) {
    for_each_item(targets.size, [&](int i) {
        const Stamp stamp = {image, weight, labels, targets[i]};
        const Target at = stamp.target;
        const OwnLight own(models, table, i);
        const Box box(at.x, at.y, {1, 0, 1}, radius);
        Floats light = {}, noise = {}, variance;
        for (int x = box.left; x <= box.right; x += LANES) {
            const Floats dx = lane_offsets() + (x - at.x);
            const Edge<Floats> left((dx - 0.5f) / radius), right((dx + 0.5f) / radius);
            const auto strip_area = [&](float y) {
                const Edge<float> row((y - at.y) / radius);
                return corner_area(right, row) - corner_area(left, row);
            };
            Floats before = strip_area(box.top - 0.5f);
            for (int y = box.top; y <= box.bottom; ++y) {
                const Floats after = strip_area(y + 0.5f),
                             overlap = (after - before) * square(radius);
                light += overlap * (stamp.mirrored(y, x, variance) + own.at(y, x));
                noise += overlap * variance;
                before = after;
            }
        }
        sums[i] = {sum(light), sum(noise)};
    });
}

constexpr int TERMS = 5;  // mirrors apertures.py

// Each source's weights are a sum of Gaussians. `terms` has their heights and then their variances.
KERNEL sum_weighted(Plane<const float> image, Plane<const float> weight, Plane<const int> labels,
                  Span<const Target> targets, Plane<const float> terms, Span<Sum> sums) {
    for_each_item(targets.size, [&](int i) {
        const Stamp stamp = {image, weight, labels, targets[i]};
        const Target at = stamp.target;
        const float *heights = terms[i], *variances = heights + TERMS,
                    widest = variances[TERMS - 1];
        const Box box(at.x, at.y, {widest, 0, widest}, 3.0f);
        Floats light = {}, noise = {}, variance;
        for (int y = box.top; y <= box.bottom; ++y) {
            for (int x = box.left; x <= box.right; x += LANES) {
                const Floats squared = square(lane_offsets() + (x - at.x)) + square(y - at.y);
                Floats w = {};
                for (int k = 0; k < TERMS; ++k) w += heights[k] * gaussian(squared / variances[k]);
                w = where(squared < 9 * widest, w, 0.0f);
                light += w * stamp.mirrored(y, x, variance);
                noise += square(w) * variance;
            }
        }
        sums[i] = {sum(light), sum(noise)};
    });
}
