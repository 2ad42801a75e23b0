"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Tables and galleries

const collator = new Intl.Collator(undefined, { numeric: true });

function sortKey(cell) {
  if (!("key" in cell.dataset)) return cell.textContent === "–" ? "" : cell.textContent;
  const number = Number(cell.dataset.key.replace("inf", "Infinity"));
  return Number.isNaN(number) ? "" : number;
}

function sortBy(list, column, sign) {
  const keyed = [...list.children].map((entry) => [sortKey(entry.children[column]), entry]);
  keyed.sort(([a], [b]) => {
    if (a === "" || b === "") return (a === "") - (b === ""); // Empty cells stay last.
    const areNumbers = typeof a === "number" && typeof b === "number";
    return sign * (areNumbers ? (a > b) - (a < b) : collator.compare(a, b));
  });
  list.append(...keyed.map(([, entry]) => entry));
}

for (const sortable of all(".sorts")) {
  const titles = all("button", sortable).map((button) => button.parentElement);
  titles.forEach((title, column) =>
    title.addEventListener("click", () => {
      const descends = title.getAttribute("aria-sort") === "ascending";
      for (const other of titles) other.removeAttribute("aria-sort");
      title.setAttribute("aria-sort", descends ? "descending" : "ascending");
      sortBy(sortable.querySelector(".entries"), column, descends ? -1 : 1);
    }),
  );
}

// The data, as _scripts.py writes it

const { arrays, content } = JSON.parse(document.getElementById("data").textContent);

// Plotly would move a number or a Date into the reader's time zone, but takes text as it is.
function spelt(microseconds) {
  const milliseconds = Math.floor(microseconds / 1000);
  const rest = String(microseconds - 1000 * milliseconds).padStart(3, "0");
  return new Date(milliseconds).toISOString().slice(0, -1) + rest;
}

function decoded(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map(decoded);
  if (!("array" in value)) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, decoded(item)]));
  }
  const text = atob(arrays[value.array]);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  const numbers = new (value.kind === "single" ? Float32Array : Float64Array)(bytes.buffer);
  if (value.kind === "time") return Array.from(numbers, spelt);
  const [length, width] = value.shape;
  if (width === undefined) return numbers;
  return Array.from({ length }, (_, row) => [...numbers.subarray(row * width, (row + 1) * width)]);
}

// Charts

const AXIS = { gridcolor: "#edf0f3", linecolor: "#c5ccd5", showline: true, zeroline: false, automargin: true };
const STYLE = {
  font: { family: "system-ui, sans-serif", size: 12, color: "#39424d" },
  margin: { l: 64, r: 32, t: 34, b: 46 },
  xaxis: { ...AXIS, ticks: "outside", tickcolor: "#c5ccd5", title: { standoff: 6 } },
  yaxis: { ...AXIS, exponentformat: "e", minexponent: 6, separatethousands: true },
  legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", itemdoubleclick: false },
  annotationdefaults: {
    xref: "paper", x: 0, xanchor: "left", yref: "paper", yanchor: "bottom",
    showarrow: false, font: { size: 13, color: "#1d242d" },
  },
  hoverlabel: { bgcolor: "#fff", bordercolor: "#7a838f", font: { color: "#1d242d" }, align: "left" },
  hovermode: "closest",
  hoverdistance: 40,
  modebar: { orientation: "v", bgcolor: "rgba(0,0,0,0)", color: "#9aa3ae", activecolor: "#1f66b3" },
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  showAxisRangeEntryBoxes: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};
// Room around the highest and lowest value, as a share of their distance.
const HEADROOM = 0.12, FOOTROOM = 0.05;
// Room on each side of an event that is zoomed to, in its own lengths and in the timeline's.
const EVENT_MARGIN = 1, LEAST_MARGIN = 0.002;
// How far from an event a click may be, as a share of the view.
const CLICK_REACH = 0.008;

const timelines = all(".timeline");

const position = (x) => (typeof x === "string" ? Date.parse(withClock(x) + "Z") : x);
const withClock = (date) => (date.length > 10 ? date.replace(" ", "T") : `${date}T00`).replace(/T\d\d$/, "$&:00");

// Plotly scales a vertical axis to all of its data, however little of it is in view.
function fittedRange(name, data, layout, [from, to]) {
  const axis = layout[name];
  let [low, high] = [axis.rangemode === "tozero" ? 0 : Infinity, -Infinity];
  for (const trace of data.filter(({ yaxis }) => yaxis === name.replace("axis", ""))) {
    trace.positions ??= Float64Array.from(trace.x, position);
    trace.positions.forEach((x, i) => {
      const y = axis.type === "log" ? Math.log10(trace.y[i]) : trace.y[i];
      if (x >= from && x <= to && Number.isFinite(y)) [low, high] = [Math.min(low, y), Math.max(high, y)];
    });
  }
  low = Math.max(low, axis.minallowed ?? low);
  const extent = high - low || Math.abs(high) || 1;
  return low <= high ? [low - FOOTROOM * extent, high + HEADROOM * extent] : axis.range;
}

// Unlike Plotly.relayout, Plotly.update fires no event that would lead back here.
function zoom(charts, range) {
  const view = range.map(position);
  for (const chart of charts) {
    const fitted = chart.fitted.map((name) => [`${name}.range`, fittedRange(name, chart.data, chart.layout, view)]);
    Plotly.update(chart, {}, { "xaxis.range": [...range], ...Object.fromEntries(fitted) });
  }
}

function draw(chart, figure, shapes = []) {
  const [description, data, layout] = decoded(figure);
  chart.setAttribute("aria-label", description);
  chart.replaceChildren();
  chart.whole = layout.xaxis?.range && [...layout.xaxis.range];
  chart.fitted = Object.keys(layout).filter((name) => name.startsWith("yaxis") && !layout[name].range);
  for (const name of chart.fitted) layout[name].range = fittedRange(name, data, layout, [-Infinity, Infinity]);
  Plotly.newPlot(chart, data, { ...layout, shapes, template: { layout: STYLE } }, CONFIG);
  chart.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.startsWith("xaxis."))) return;
    if (timelines.includes(chart)) zoom(timelines, chart.layout.xaxis.range);
    else if (chart.fitted.length) zoom([chart], chart.layout.xaxis.range);
  });
}

// Choosing an event

const details = document.getElementById("chosen");
const spans = content.choices.map(([span]) => [...decoded(span)]);
let chosen, scrolling;

const shade = (index) => ({
  type: "rect", x0: spans[index][0], x1: spans[index][1], yref: "paper", y0: 0, y1: 1,
  fillcolor: "rgba(224,130,20,.1)", line: { color: "rgba(224,130,20,.45)", width: 1 },
});

function showDetails(index) {
  const [, title, text, figure] = content.choices[(chosen = index)];
  for (const entry of all("[data-choice]")) entry.setAttribute("aria-current", +entry.dataset.choice === index);
  if (!details) return;
  details.querySelector("h3").textContent = title;
  details.querySelector("p").textContent = text;
  window.Plotly?.purge(details.querySelector("div"));
  if (figure && window.Plotly) draw(details.querySelector("div"), figure, [shade(index)]);
}

function choose(index) {
  showDetails(index);
  for (const chart of timelines) window.Plotly?.update(chart, {}, { shapes: [shade(index)] });
}

// A click on a timeline chooses the ring under it, or else the nearest event, or the shortest.
function chooseAt({ points: [point] }) {
  const [x, left, right] = [point.x, ...point.xaxis.range].map(position);
  const near = spans
    .map((span) => span.map(position))
    .map(([from, to], index) => ({ index, distance: Math.max(0, from - x, x - to), length: to - from }))
    .filter(({ distance }) => distance <= CLICK_REACH * (right - left))
    .sort((a, b) => a.distance - b.distance || a.length - b.length);
  const index = point.data.meta === "choices" ? point.pointNumber : near[0]?.index;
  if (index === undefined) return;
  choose(index);
  const entry = document.querySelector(`[data-choice="${index}"]`);
  const list = entry.closest(".table");
  if (list) list.scrollTop = entry.offsetTop - list.clientHeight / 2;
  // Scrolling at once would move the chart from under the second half of a double click.
  clearTimeout(scrolling);
  scrolling = setTimeout(() => (details ?? entry).scrollIntoView({ block: "nearest", behavior: "smooth" }), 400);
}

function zoomToChosen() {
  const [from, to] = spans[chosen].map(position);
  const [first, last] = timelines[0].whole.map(position);
  const margin = Math.max(EVENT_MARGIN * (to - from), LEAST_MARGIN * (last - first));
  const range = [Math.max(first, from - margin), Math.min(last, to + margin)];
  zoom(timelines, typeof spans[chosen][0] === "string" ? range.map((x) => spelt(Math.round(1000 * x))) : range);
  timelines[0].scrollIntoView({ block: "nearest", behavior: "smooth" });
}

for (const entry of all("[data-choice]")) {
  entry.addEventListener("click", () => choose(+entry.dataset.choice));
  entry.addEventListener("keydown", ({ key }) => key === "Enter" && choose(+entry.dataset.choice));
}
if (window.Plotly) {
  all(".chart").forEach((chart, index) =>
    draw(chart, content.charts[index], details && timelines.includes(chart) ? [shade(0)] : []),
  );
  for (const chart of timelines) {
    chart.on("plotly_click", chooseAt);
    chart.on("plotly_doubleclick", () => clearTimeout(scrolling));
  }
  document.getElementById("zoom")?.addEventListener("click", zoomToChosen);
}
if (details) showDetails(0);
