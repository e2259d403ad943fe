// The branches of a max-tree, by one walk from each leaf. branches.h defines the words.
//
// The nodes are the pixels above the ground, numbered in reading order.

#include "../branches.h"
#include "common.h"

// Of 64 pixels in a row: those above the ground, and how many come before the first.
RECORD Run {
    uint64 above;
    int64 before;
};

// Parents are kept apart, as a walk waits for nothing else.
RECORD Node {
    uint32 key;
    int descendants;
    int waiting;  // children that no walk has come from yet; then ~(the peak whose walk took it)
    int summit;   // the highest peak in its region
};

// A leaf, its branch and its walk. They are numbered in reading order too.
RECORD Peak {
    uint32 key;
    int lowest;      // the branch's lowest node
    int label;       // 1 + a row
    int start, end;  // of the walk's nodes in the trail. The first is the leaf
    int stop;        // the node that it left to another walk, or NONE
};

constexpr int RUN = 64;
constexpr int PIXELS_AHEAD = 256, CHILDREN_AHEAD = 64;
constexpr int NODES_AHEAD = 1 << 12;  // some rows of the image, as far as a small region reaches

// There is one more run than the keys fill. The last one's `before` counts the nodes.
KERNEL mark_nodes(Span<const uint8> bytes, int key_bytes, int64 ground_key, Span<Run> runs) {
    with_keys(bytes, key_bytes, [&](auto* keys) {
        const int64 pixels = bytes.size / key_bytes;
        const uint32 lowest = ground_key + 1;
        for (int64 run = 0, count = 0; run < runs.size; ++run) {
            uint64 above = 0;
            if (const int64 left = pixels - run * RUN; left >= RUN) {
                for (int i = 0; i < RUN; i += WIDTH) {
                    const Words own =
                        __builtin_convertvector(vector_at(keys + run * RUN + i), Words);
                    above |= uint64(sign_bits(own >= lowest)) << i;
                }
            } else {
                for (int i = 0; i < left; ++i) above |= uint64(keys[run * RUN + i] >= lowest) << i;
            }
            runs[run] = {above, count};
            count += count_bits(above);
        }
    });
}

DEVICE int node_at(Span<const Run> runs, int pixel) {
    if (pixel == NONE) return NONE;
    const Run run = runs[uint32(pixel) / RUN];
    const uint64 up_to = run.above << (RUN - 1 - uint32(pixel) % RUN);
    return (run.before + count_bits(up_to) - 1) | ~(int64(up_to) >> 63);
}

// `pixels` has room for a vector beyond the nodes.
KERNEL list_pixels(Span<const Run> runs, Span<int> pixels) {
    for (int64 run = 0, count = 0; run < runs.size; ++run) {
        const uint64 above = runs[run].above;
        if (!above) continue;
        for (int i = 0; i < RUN; i += WIDTH) {
            count += list_lanes<int>(above >> i, run * RUN + i, &pixels[count]);
        }
    }
}

KERNEL link_nodes(Span<const uint8> bytes, int key_bytes, Span<const int> pointers,
                Span<const Run> runs, Span<const int> pixels, Span<int> parent, Span<Node> nodes,
                Span<int> leaf_count) {
    int leaves = nodes.size;
    with_keys(bytes, key_bytes, [&](auto* keys) {
        for (int64 node = 0; node < nodes.size; ++node) {
            const int later = pixels[min(node + PIXELS_AHEAD, nodes.size - 1)];
            prefetch(&keys[later]), prefetch(&pointers[later]);
            nodes[node] = {keys[pixels[node]], 0, 0, NONE};
            parent[node] = node_at(runs, pointers[pixels[node]]);
        }
    });
    for (int64 node = nodes.size - 1; node >= 0; --node) {
        prefetch(nodes.data + parent[max<int64>(node - CHILDREN_AHEAD, 0)]);
        if (parent[node] != NONE) leaves -= nodes[parent[node]].waiting++ == 0;
    }
    leaf_count[0] = leaves;
}

// Walk down from each leaf, as far as a node that still waits for another child. The last walk to
// arrive there goes on, with the highest of their peaks. `trail` lists the nodes as they are taken.
KERNEL walk_from_leaves(Span<const int> parent, Span<Node> nodes, Span<Peak> peaks, Span<int> trail) {
    for (int leaf = 0, walk = 0, taken = 0; leaf < nodes.size; ++leaf) {
        prefetch(&nodes[leaf] + NODES_AHEAD), prefetch(&parent[leaf] + 4 * NODES_AHEAD);
        if (nodes[leaf].waiting) continue;
        peaks[walk].key = nodes[leaf].key, peaks[walk].start = taken;
        int node = leaf, area = 1, peak = walk;
        nodes[leaf].summit = peak;
        while (true) {
            nodes[node].waiting = ~walk;
            trail[taken++] = peaks[peak].lowest = node;
            node = parent[node];
            if (node == NONE) break;
            Node& next = nodes[node];
            if (const int rival = next.summit; rival != NONE) {
                const uint32 own = peaks[peak].key, other = peaks[rival].key;
                peak = own == other ? min(peak, rival) : own > other ? peak : rival;
            }
            next.summit = peak;
            area = (next.descendants += area) + 1;
            if (--next.waiting) break;
        }
        peaks[walk].end = taken, peaks[walk].stop = node;
        ++walk;
    }
}

struct Forest {
    Span<const int> parent;
    Span<const Node> nodes;

    DEVICE int64 saddle_key(Peak peak) const {
        const int saddle = parent[peak.lowest];
        return saddle == NONE ? ISLAND : nodes[saddle].key;
    }

    // The peak whose branch this one joins, or NONE.
    DEVICE int joined(Peak peak) const {
        const int saddle = parent[peak.lowest];
        return saddle == NONE ? NONE : nodes[saddle].summit;
    }
};

// Number the listed branches, and give each of the others the label of the one that it joins.
// `listed` has room for all the peaks, and then their count.
KERNEL label_peaks(Query query, Span<const double> levels, Span<const int> parent,
                 Span<const Node> nodes, Span<Peak> peaks, Span<int> listed) {
    constexpr int UNKNOWN = -1;
    const Question question = {query, levels.data};
    const Forest forest = {parent, nodes};
    int rows = 0;
    for (int i = 0; i < peaks.size; ++i) {
        const bool is_listed = question.lists(peaks[i].key, forest.saddle_key(peaks[i]));
        listed[rows] = i;
        peaks[i].label = is_listed ? ++rows : UNKNOWN;
    }
    listed[peaks.size] = rows;
    for (int i = 0; i < peaks.size; ++i) {
        int known = i;
        while (known != NONE && peaks[known].label == UNKNOWN) known = forest.joined(peaks[known]);
        const int label = known == NONE ? 0 : peaks[known].label;
        for (int peak = i; peak != known; peak = forest.joined(peaks[peak])) {
            peaks[peak].label = label;
        }
    }
}

KERNEL write_rows(Query query, Span<const double> levels, Span<const double> fractions,
                Span<const int> pixels, Span<const int> parent, Span<const Node> nodes,
                Span<const Peak> peaks, Span<const int> trail, Span<const int> listed,
                Plane<double> table) {
    const Question question = {query, levels.data};
    const Forest forest = {parent, nodes};
    for (int row = 0; row < table.width; ++row) {
        const Peak peak = peaks[listed[row]];
        const int joined = forest.joined(peak);
        const Branch branch = {pixels[trail[peak.start]],
                               pixels[peak.lowest],
                               nodes[peak.lowest].descendants + 1,
                               joined == NONE ? NONE : peaks[joined].label - 1,
                               peak.key,
                               forest.saddle_key(peak)};
        question.write(branch, fractions.data, table, row);
    }
}

// Replace each cut by its area: go from walk to walk, and bisect the last. Cuts are taken in
// `order`, from the highest down, so none ends at a stop that an earlier one passed, and paths can
// be split.
KERNEL measure_cuts(Query query, Span<const double> levels, Span<const int> parent,
                  Span<const Node> nodes, Span<Peak> peaks, Span<const int> trail,
                  Span<const int> listed, Span<const int64> order, Plane<double> table) {
    const Question question = {query, levels.data};
    for (int64 i = 0; i < order.size; ++i) {
        const int row = order[i] % table.width;
        double& cut = table[AREA_AT][order[i]];
        const auto is_above = [&](int node) { return question.height(nodes[node].key) >= cut; };
        cut = question.area_at(cut, table[PEAK][row], [&] {
            Peak *walk = &peaks[listed[row]], *previous = walk;
            while (walk->stop != NONE && is_above(walk->stop)) {
                previous->stop = walk->stop, previous = walk;
                walk = &peaks[~nodes[walk->stop].waiting];
            }
            int above = walk->start, below = walk->end;
            while (below - above > 1) {
                const int middle = above + (below - above) / 2;
                (is_above(trail[middle]) ? above : below) = middle;
            }
            return nodes[trail[above]].descendants + 1;
        });
    }
}

KERNEL paint_labels(Span<const int> pixels, Span<const Node> nodes, Span<const Peak> peaks,
                  Span<int> labels) {
    constexpr int64 STRETCH = 4096;  // is cleared, and painted while it is in the cache
    for (int64 start = 0, node = 0; start < labels.size; start += STRETCH) {
        const int64 end = min(start + STRETCH, labels.size);
        for (int64 pixel = start; pixel < end; ++pixel) labels[pixel] = 0;
        for (; node < nodes.size && pixels[node] < end; ++node) {
            labels[pixels[node]] = peaks[nodes[node].summit].label;
        }
    }
}
