#include "lanes.h"

// Along one axis, raise each short gap to its lower end, which makes no new peak. A row of the
// planes is a line of `length` voxels for each of its other places, interleaved.
KERNEL bridge_gaps(Plane<float> values, Plane<const bool> blank, int length, int longest) {
    const int step = values.width / length;
    for_each_point(int64(values.height) * step, [&](int line) {
        float* value = values[line / step] + line % step;
        const bool* is_blank = blank[line / step] + line % step;
        for (int end = 0, start = -1; end < length; ++end) {
            if (is_blank[end * step]) continue;
            if (start >= 0 && end - start - 1 <= longest) {
                const float lower = minimum(value[start * step], value[end * step]);
                for (int at = start + 1; at < end; ++at) {
                    value[at * step] = maximum(value[at * step], lower);
                }
            }
            start = end;
        }
    });
}
