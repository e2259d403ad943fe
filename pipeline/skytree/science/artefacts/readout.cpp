#include "lanes.h"

// Row y loses `levels[bands[y]]`, which is NaN where it is to be blank, and `stripes[y]`.
// Pixels below `floor` are blank too.
KERNEL mend(RealPlane data, Plane<const double> levels, Span<const int> bands,
          Span<const double> stripes, double floor, Plane<double> mended) {
    for_each_vector(mended.height, mended.width, [&](int y, int x) {
        const Doubles raw = load(data, y, x),
                      offset = load<Doubles>(levels, bands[y], x) + stripes[y];
        store(mended, y, x, where(raw < floor, Doubles{} + not_a_number(), raw - offset));
    });
}
