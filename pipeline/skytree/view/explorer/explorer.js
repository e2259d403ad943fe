// Fills the explorer's Bokeh plots, and ties them to each other and to the table of one row.
// Text from the run enters the page only through `textContent`, so it never becomes markup.

// Past `most` marks in view, one is drawn for each `cell` of the screen, so that a lone point always
// shows, and an `even` sample of the rest, so that a dense locus still looks dense.
const OUTLINES = { most: 2500, cell: 14, even: 0 };
const DOTS = { most: 6000, cell: 6, even: 5000 };
const CLICK_REACH = 10; // screen pixels
const CLOSE_UP = 160; // image pixels across, at least, once a click in the plot has moved the image
const SQUARE_ENOUGH = 0.002;
const MOST_BRANCHES = 9;
const BRANCH_GAP = 3; // pixels of diameter
const LEADING_COLUMNS = [
  "class",
  "mag_total",
  "magerr_total",
  "flux_total",
  "snr",
  "r50",
  "x",
  "y",
];
const ARRAYS = {
  uint8: Uint8Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

function element(tag, text = "", ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

// A copy of some JSON, with typed arrays in place of the packed ones.
async function unpacked(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return Promise.all(value.map(unpacked));
  if ("deflated" in value) {
    const text = atob(value.deflated);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; ++i) bytes[i] = text.charCodeAt(i);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new ARRAYS[value.dtype](await new Response(stream).arrayBuffer());
  }
  const entries = Object.entries(value).map(async ([key, item]) => [key, await unpacked(item)]);
  return Object.fromEntries(await Promise.all(entries));
}

// One Bokeh plot, in which each row has a place: `points.x[row]`, `points.y[row]`.
class View {
  static async embedded(name) {
    const views = await Bokeh.embed.embed_item(figures[name], name);
    return Object.assign(new View(), { name, view: views.roots[0], model: views.roots[0].model });
  }

  find(name) {
    return this.model.document.get_model_by_name(name);
  }

  fill(name, data) {
    this.find(name).data = data;
  }

  // Call `redraw` after a pan, a zoom or a resize, at most once a frame.
  onChange(redraw) {
    let waiting = false;
    const soon = () => {
      if (!waiting) requestAnimationFrame(() => ((waiting = false), redraw()));
      waiting = true;
    };
    this.model.x_range.change.connect(soon);
    this.model.y_range.change.connect(soon);
    this.model.properties.inner_width.change.connect(soon);
    this.model.properties.inner_height.change.connect(soon);
  }

  // The ranges, and the screen pixels per unit of each.
  get frame() {
    const { x_range: x, y_range: y } = this.model;
    const { width, height } = this.view.frame.bbox;
    return { x, y, perX: width / (x.end - x.start), perY: height / (y.end - y.start) };
  }

  show(x0, x1, y0, y1) {
    this.model.x_range.setv({ start: x0, end: x1 });
    this.model.y_range.setv({ start: y0, end: y1 });
  }

  // And come back to it on a reset.
  showAtFirst(x0, x1, y0, y1) {
    this.model.x_range.setv({ reset_start: x0, reset_end: x1 });
    this.model.y_range.setv({ reset_start: y0, reset_end: y1 });
    this.show(x0, x1, y0, y1);
  }

  // The rows that are in view, and those of them to draw: of a crowded cell, the first.
  thinned(rows, { most, cell, even }) {
    const { x, y, perX, perY } = this.frame;
    const [x0, x1, y0, y1] = [x.start, x.end, y.start, y.end];
    const { x: xs, y: ys } = this.points;
    const inView = rows.filter((i) => xs[i] >= x0 && xs[i] <= x1 && ys[i] >= y0 && ys[i] <= y1);
    if (inView.length <= most) return { inView, drawn: inView };
    const across = Math.ceil(((x1 - x0) * perX) / cell) + 1;
    const taken = new Set();
    const step = Math.ceil(inView.length / even);
    const drawn = inView.filter((i, place) => {
      const row = Math.floor(((ys[i] - y0) * perY) / cell);
      const key = row * across + Math.floor(((xs[i] - x0) * perX) / cell);
      return (!taken.has(key) && taken.add(key)) || place % step === 0;
    });
    return { inView, drawn };
  }

  places(rows) {
    return { x: rows.map((i) => this.points.x[i]), y: rows.map((i) => this.points.y[i]) };
  }

  drawMarks(limits) {
    this.fill(`${this.name} selected`, this.places(this.thinned(state.selected, limits).drawn));
    this.fill(`${this.name} picked`, this.places(state.picked === null ? [] : [state.picked]));
  }

  // The nearest row to a click, among those within reach of it or whose `radius` holds it.
  nearest(x, y, radius = () => 0) {
    const { perX, perY } = this.frame;
    let [best, least] = [null, Infinity];
    for (const i of allRows) {
      const gap = Math.hypot((this.points.x[i] - x) * perX, (this.points.y[i] - y) * perY);
      if (gap < least && gap <= Math.max(CLICK_REACH, radius(i) * perX)) [best, least] = [i, gap];
    }
    return best;
  }
}

function sayHowMany(id, { inView, drawn }, hint) {
  const sample = `Showing a sample: ${count(drawn.length)} of the ${count(inView.length)} rows in view.`;
  byId(id).textContent =
    drawn.length < inView.length
      ? `${sample} Zoom in for the rest.`
      : `${count(inView.length)} rows in view. ${hint}`;
}

const valueOf = ({ words, values }, row) => (words ? words[values[row]] : values[row]);
const cell = (name, row) => valueOf(columns[name], row);
const colourOf = (row) => content.colours[valueOf(content.kinds, row)];

// The image.

function drawLayers() {
  const layer = document.querySelector("#layers input:checked").value;
  const images = (kind) => {
    const panels = content.panels.filter((panel) => panel.layers[kind]);
    return {
      image: panels.map((p) => new NDArray(p.layers[kind], [p.height, p.width])),
      x: panels.map((p) => p.left - 0.5),
      y: panels.map((p) => p.bottom - 0.5),
      dw: panels.map((p) => p.width),
      dh: panels.map((p) => p.height),
    };
  };
  sky.fill("pixels", images(layer));
  sky.fill("segments", images(byId("show-segments").checked ? "segmentation" : null));
}

function drawSky() {
  const { x, y, perX, perY } = sky.frame;
  if (Math.abs(perX / perY - 1) > SQUARE_ENOUGH) {
    centreSky((x.start + x.end) / 2, (y.start + y.end) / 2, Math.min(perX, perY));
  }
  const found = sky.thinned(allRows, OUTLINES);
  const rows = byId("show-outlines").checked ? found.drawn : [];
  const { a, b, angle } = content.outlines;
  sky.fill("outlines", {
    ...sky.places(rows),
    width: rows.map((i) => 2 * a[i]),
    height: rows.map((i) => 2 * b[i]),
    angle: rows.map((i) => (angle[i] * Math.PI) / 180),
    colour: rows.map(colourOf),
  });
  sky.drawMarks(OUTLINES);
  sayHowMany("sky-status", found, "Drag to pan, and scroll to zoom.");
}

// With square pixels, each `scale` screen pixels wide.
function centreSky(x, y, scale) {
  const [dx, dy] = [sky.view.frame.bbox.width, sky.view.frame.bbox.height].map(
    (side) => side / scale / 2,
  );
  sky.show(x - dx, x + dx, y - dy, y + dy);
}

// The plot.

function choosePlot() {
  const chosen = (plot.points = content.plots[byId("plots").selectedIndex]);
  plot.model.below[0].axis_label = chosen.xLabel;
  plot.model.left[0].axis_label = chosen.yLabel;
  const known = plot.places(allRows.filter((i) => Number.isFinite(chosen.x[i] + chosen.y[i])));
  plot.showAtFirst(...span(known.x), ...span(known.y));
  drawPlot();
}

function span(values) {
  const sorted = Float64Array.from(values).sort();
  const [low, high] = sorted.length ? [sorted[0], sorted.at(-1)] : [0, 1];
  const margin = 0.04 * (high - low || 1);
  return [low - margin, high + margin];
}

function drawPlot() {
  const found = plot.thinned(allRows, DOTS);
  plot.fill("dots", { ...plot.places(found.drawn), colour: found.drawn.map(colourOf) });
  plot.drawMarks(DOTS);
  sayHowMany("plot-status", found, "Drag a box to mark its rows on the image.");
}

// Whether a point is in a box or a lasso, the latter by the even-odd rule.
function holds(shape, x, y) {
  if (shape.type === "rect")
    return x >= shape.x0 && x <= shape.x1 && y >= shape.y0 && y <= shape.y1;
  let inside = false;
  for (let i = 0, j = shape.x.length - 1; i < shape.x.length; j = i++) {
    const share = (y - shape.y[i]) / (shape.y[j] - shape.y[i]);
    if (shape.y[i] > y !== shape.y[j] > y && x < shape.x[i] + share * (shape.x[j] - shape.x[i]))
      inside = !inside;
  }
  return inside;
}

function select(rows) {
  state.selected = rows;
  byId("clear").hidden = !rows.length;
  byId("clear").textContent = `Clear ${count(rows.length)} selected`;
  sky.drawMarks(OUTLINES);
  plot.drawMarks(DOTS);
}

function selectIn(view) {
  view.model.on_event("selectiongeometry", ({ geometry, final }) => {
    if (final) select(allRows.filter((i) => holds(geometry, view.points.x[i], view.points.y[i])));
  });
}

// One row.

function pick(row) {
  if (row === null) return;
  state.picked = row;
  sky.drawMarks(OUTLINES);
  plot.drawMarks(DOTS);
  const panel = content.panels.find((panel) => panel.name === cell("tile", row));
  const kind = valueOf(content.kinds, row);
  byId("source-title").textContent = `Source ${cell("id", row)}, on ${panel.name}: ${kind}`;
  byId("details").className = "shown";
  showRow(row);
  showFlags(cell("flags", row));
  showCutouts(row, panel);
  showBranch(row, panel);
}

function showRow(row) {
  const names = new Set([...LEADING_COLUMNS, ...Object.keys(columns)]);
  const lines = [...names].map((name) => {
    const { unit, meaning, values } = columns[name];
    const value = cell(name, row);
    const digits = values instanceof Float32Array ? 5 : Number.isInteger(value) ? 15 : 10;
    const text =
      typeof value === "string" ? value : Number.isNaN(value) ? "–" : +value.toPrecision(digits);
    const line = element("tr", "", ...[name, text, unit].map((part) => element("td", part)));
    return Object.assign(line, { title: meaning });
  });
  byId("row").replaceChildren(...lines);
}

function showFlags(bits) {
  const set = content.flags.filter(([bit]) => bits & bit);
  const items = set.map(([, name, meaning]) => element("li", `${name}: ${meaning}`));
  byId("flags").replaceChildren(...(items.length ? items : [element("li", "No flags")]));
}

function showCutouts(row, panel) {
  const half = Math.min(Math.ceil(Math.max(1.6 * content.outlines.a[row], 4 * panel.fwhm)), 300);
  const [x0, y0] = [sky.points.x[row] - panel.left, sky.points.y[row] - panel.bottom].map(
    Math.round,
  );
  const shown = [...layerNames, "segmentation"]
    .filter((kind) => panel.layers[kind])
    .map((kind) => {
      const palette = sky.find(
        kind === "segmentation" ? "segments colours" : "pixels colours",
      ).rgba_mapper;
      const side = 2 * half + 1;
      const levels = new Uint8Array(side * side);
      for (let y = Math.max(y0 - half, 0); y <= Math.min(y0 + half, panel.height - 1); ++y) {
        const [from, to] = [Math.max(x0 - half, 0), Math.min(x0 + half + 1, panel.width)];
        const line = panel.layers[kind].subarray(y * panel.width + from, y * panel.width + to);
        levels.set(line, (y0 + half - y) * side + from - x0 + half);
      }
      const canvas = Object.assign(element("canvas"), { width: side, height: side });
      const rgba = new Uint8ClampedArray(palette.v_compute(levels).buffer);
      canvas.getContext("2d").putImageData(new ImageData(rgba, side), 0, 0);
      return element("figure", "", element("figcaption", kind), canvas);
    });
  byId("cutouts").replaceChildren(...shown);
}

// The row's branch, the one that it joins, and the highest of those that join either. Each runs
// from its peak down to its saddle, as wide as a disc of its area at each level.
function showBranch(row, panel) {
  const { x, y, peak, saddle, parent, area, areaAt } = panel.branches;
  const gap = (i) =>
    Math.hypot(x[i] + panel.left - sky.points.x[row], y[i] + panel.bottom - sky.points.y[row]);
  const reach = Math.max(panel.fwhm, cell("r50", row) / 2 || 0);
  const near = [...peak.keys()].filter((i) => gap(i) <= reach).sort((i, j) => gap(i) - gap(j));
  const own = near[0];
  const above = own === undefined || parent[own] < 0 ? [] : [parent[own]];
  const children = [...peak.keys()]
    .filter((i) => parent[i] === own)
    .sort((i, j) => peak[j] - peak[i]);
  const family = own === undefined ? [] : [...above, own, ...children].slice(0, MOST_BRANCHES);

  const radius = (pixels) => Math.sqrt(pixels / Math.PI);
  const middles = new Map();
  let edge = 0;
  const shapes = family.map((i) => {
    const steps = content.fractions.map((share, k) => [
      share * peak[i],
      areaAt[i * content.fractions.length + k],
    ]);
    const outline = [
      [peak[i], 0],
      ...steps.filter(([level]) => level > saddle[i]),
      [saddle[i], area[i]],
    ];
    // Beside its child, a large neighbour would leave no room to see it.
    const shrink = Math.min(1, (3 * radius(area[own])) / radius(area[i]));
    const middle = edge + shrink * radius(area[i]);
    middles.set(i, middle);
    edge = 2 * middle - edge + BRANCH_GAP;
    const side = (sign) =>
      outline.map(([level, pixels]) => [middle + sign * shrink * radius(pixels), level]);
    return [...side(-1), ...side(1).reverse()];
  });
  const joined = family.filter((i) => middles.has(parent[i]));
  tree.fill("saddles", {
    xs: joined.map((i) => [middles.get(i), middles.get(parent[i])]),
    ys: joined.map((i) => [saddle[i], saddle[i]]),
  });
  tree.fill("branches", {
    xs: shapes.map((points) => points.map(([across]) => across)),
    ys: shapes.map((points) => points.map(([, level]) => level)),
    colour: family.map((i) => (i === own ? colourOf(row) : "#c5ccd3")),
  });
  tree.show(-BRANCH_GAP, edge, 1, 1.5 * Math.max(2, ...family.map((i) => peak[i])));
  const end = above.length ? "joins a higher branch at" : "stands alone down to";
  byId("tree-status").textContent =
    own === undefined
      ? "It has no peak of its own through a filter as wide as the PSF."
      : `Its branch peaks at ${peak[own].toFixed(1)} σ, and ${end} ${saddle[own].toFixed(1)} σ.`;
}

// Start.

const { figures, ...packed } = JSON.parse(byId("content").textContent);
const content = await unpacked(packed);
const [sky, plot, tree] = await Promise.all(["sky", "plot", "tree"].map(View.embedded));
const NDArray = Bokeh.require("core/util/ndarray").Uint8NDArray;
const columns = Object.fromEntries(content.columns.map((column) => [column.name, column]));
const allRows = [...content.outlines.x.keys()];
const layerNames = ["image", "model", "residual"].filter((kind) =>
  content.panels.some((p) => p.layers[kind]),
);
const state = { picked: null, selected: [] };

byId("title").textContent = document.title = `skytree: ${content.title}`;
byId("notes").append(...content.notes.map((note) => element("p", note)));
for (const [kind, colour] of Object.entries(content.colours)) {
  byId("key").appendChild(element("span", `● ${kind}`)).style.color = colour;
}
for (const kind of layerNames) {
  const choice = { type: "radio", name: "layer", value: kind, checked: kind === "image" };
  byId("layers").append(element("label", "", Object.assign(element("input"), choice), ` ${kind}`));
}
byId("plots").append(...content.plots.map(({ title }) => element("option", title)));
byId("show-segments").disabled = !content.panels.some((panel) => panel.layers.segmentation);
if (content.panels.length > 1) {
  const each = (value) => content.panels.map(value);
  sky.fill("names", {
    x: each((p) => p.left),
    y: each((p) => p.bottom + p.height),
    text: each((p) => p.name),
  });
  for (const axis of [...sky.model.below, ...sky.model.left]) axis.visible = false;
}

sky.points = content.outlines;
sky.onChange(drawSky);
plot.onChange(drawPlot);
selectIn(sky);
selectIn(plot);
sky.model.on_event("tap", ({ x, y }) => pick(sky.nearest(x, y, (i) => content.outlines.b[i])));
plot.model.on_event("tap", ({ x, y }) => {
  const row = plot.nearest(x, y);
  if (row === null) return;
  const across = Math.max(CLOSE_UP, 5 * content.outlines.a[row]);
  centreSky(sky.points.x[row], sky.points.y[row], sky.view.frame.bbox.height / across);
  pick(row);
});
byId("layers").onchange = byId("show-segments").onchange = drawLayers;
byId("show-outlines").onchange = drawSky;
byId("plots").onchange = choosePlot;
byId("clear").onclick = () => select([]);

drawLayers();
choosePlot();
drawSky();
document.body.className = "ready";
