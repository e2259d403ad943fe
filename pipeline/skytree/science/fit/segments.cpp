#include "../objects/labels.h"
#include "model.h"

constexpr float ISOPHOTE = 0.5f;  // in units of the noise; at most a third of the model's peak

// Give each model the pixels above its isophote where it has most of the light, and those above
// half its peak. The highest label wins.
KERNEL claim(Span<const Model> models, Span<const int> claims, Plane<const Blur> table,
           Plane<const int> drawn, Plane<int> labels) {
    for_each_item(models.size, [&](int i) {
        const Model model = models[i];
        const Mixture mixture(model, table);
        const float peak = model.flux * in_lane(mixture.at(Floats{}, 0.0f), 0);
        if (!(peak > 0)) return;
        const float isophote = minimum(ISOPHOTE, peak / 3);
        const float radius = minimum(mixture.reach(isophote / model.flux / 2), MOST_REACH);
        const Box box(model.x, model.y, {1, 0, 1}, radius);
        for (int y = maximum(box.top, 0); y <= minimum(box.bottom, labels.height - 1); ++y) {
            for (int x = maximum(box.left, 0); x <= box.right; x += LANES) {
                const Floats own =
                    model.flux * mixture.at(lane_offsets() + (x - model.x), y - model.y);
                const Floats all = load(drawn, y, x) * (1 / STEPS_PER_SIGMA);
                const Mask taken = (own > isophote) & (2.0f * own > minimum(all, peak));
                for_each_lane(taken & (x + lane_index() < labels.width),
                              [&](int lane) { raise_atomically(&labels[y][x + lane], claims[i]); });
            }
        }
    });
}
