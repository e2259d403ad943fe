#include "lanes.h"

RECORD Line {
    float total, highest;
    int positive;
};

KERNEL describe_rows(RealPlane image, Span<Line> lines) {
    for_each_item(image.height, [&](int y) {
        Floats total = {}, top = {};
        int positive = 0;
        for (int x = -3; x < image.width; x += LANES) {
            const Floats values = load<Floats>(image, y, x);
            total += values;
            top = maximum(top, values);
            positive |= any(values > 0.0f);
        }
        lines[y] = {sum(total), highest(top), positive};
    });
}

KERNEL bell(Plane<const float> image, float scale, Plane<float> result, Span<int> count) {
    for_each_vector(image.height, image.width, [&](int y, int x) {
        const Floats values = load(image, y, x);
        store(result, y, x, gaussian(square_root(square(values)) * scale));
        for_each_lane(values > 0.0f, [&](int) { add_atomically(&count[0], 1); });
    });
}

KERNEL disagree(Span<float> result) {
    for_each_item(
        1, [&](int) { for_each_lane(lane_index() < 3, [&](int) { result[0] = sum(filled(1)); }); });
}
