#include "../../maxtree_gpu/cpu/stencil.h"

KERNEL find_edges(Span<const uint32> block, Layout layout, Span<const int> offsets, int slots,
                uint32 wanted, Span<const Rule> rules, Span<uint32> edges) {
    const Stencil stencil = {offsets, slots, wanted, rules};
    for_each_occupied_vector(block.data, layout,
                             [&](int p) { store_vector(&edges[p], stencil.edges(&block[p])); });
}
