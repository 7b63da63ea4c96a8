// Load against ready and target replicas. Plotly reads tags in its labels, so it is given only numbers and our own words.

import { h } from "./dom.js";
import { card } from "./parts.js";

const WINDOW_S = 20 * 60;
const SIGNALS = { load: "Load", rate: "Requests/s" };

let loading;

const measured = (values) => values.some((value) => value != null);
const signalOf = (trend) => (measured(trend.rate) && !measured(trend.load) ? "rate" : "load");

export function chartCard(trend) {
  const names = { load: SIGNALS[signalOf(trend)], ready: "Ready", target: "Target" };
  const key = h(
    "ul.legend",
    Object.entries(names).map(([series, name]) => h("li", { "data-series": series }, name)),
  );
  const label = "Load against ready and target replicas, over the last twenty minutes";
  return card(
    "trend",
    "Load and replicas",
    key,
    h("div", { id: "chart", role: "img", "aria-label": label, "data-foreign": "" }),
  );
}

export async function drawChart(trend, { as_of, deployment: { goal, fact, inputs } }) {
  loading ??= load();
  const Plotly = await loading;
  const element = document.getElementById("chart");
  if (!element) return;
  const latest = { ts: as_of, load: inputs.load, rate: inputs.rate, target: goal.target, ready: fact.ready };
  const series = (name) => [...trend[name], latest[name]];
  const signal = signalOf(trend);
  const styles = getComputedStyle(element);
  const colour = (name) => styles.getPropertyValue(`--${name}`).trim();
  const x = series("ts").map((ts) => new Date(ts * 1000));
  const line = (name, label, style) => ({
    x,
    y: series(name),
    name: label,
    mode: "lines",
    line: { color: colour(name), ...style },
  });
  const traces = [
    { ...area(x, series(signal)), mode: "none", hoverinfo: "skip", fill: "tozeroy", fillcolor: colour("load-fill") },
    { ...line(signal, SIGNALS[signal], { color: colour("load"), width: 1.5 }), yhoverformat: ",.1f" },
    { ...line("ready", "Ready", { shape: "hv", width: 2.5 }), yaxis: "y2" },
    { ...line("target", "Target", { shape: "hv", width: 2, dash: "4px,3px" }), yaxis: "y2" },
  ];
  const axis = { fixedrange: true, zeroline: false, gridcolor: colour("line"), ticklabelstandoff: 6, automargin: true };
  const [replicas, work] = [[...series("target"), ...series("ready")], series(signal)].map(scale);
  const layout = {
    margin: { l: 44, r: 44, t: 8, b: 28 },
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: styles.fontFamily, size: 12, color: colour("muted") },
    xaxis: {
      ...axis,
      type: "date",
      showgrid: false,
      tickangle: 0,
      nticks: Math.ceil(element.clientWidth / 120),
      tickformat: "%H:%M:%S",
      range: [new Date(1000 * start(trend, as_of)), x.at(-1)],
    },
    yaxis: { ...axis, ...work, side: "right", title: { text: SIGNALS[signal], standoff: 8 } },
    yaxis2: { ...axis, ...replicas, showgrid: false, overlaying: "y", title: { text: "Replicas", standoff: 8 } },
  };
  await Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

export const dropChart = () => document.getElementById("chart") && window.Plotly?.purge("chart");

const start = (trend, end) => Math.max(end - WINDOW_S, Math.min(trend.ts[0] ?? end, end - 60));

// Drops to zero around each gap, which Plotly would otherwise fill as if it had been measured.
function area(x, y) {
  const corners = (value, at) =>
    value == null ? [] : [y[at - 1] == null ? 0 : value, value, y[at + 1] == null ? 0 : value];
  return { x: x.flatMap((moment, at) => corners(y[at], at).fill(moment)), y: y.flatMap(corners) };
}

// Both axes get four whole steps from zero, so that they share their grid lines.
function scale(values) {
  const least = Math.max(1, (1.05 * Math.max(0, ...values)) / 4);
  const power = 10 ** Math.floor(Math.log10(least));
  const dtick = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10]
    .map((each) => each * power)
    .find((each) => each >= least && Number.isInteger(each));
  return { dtick, range: [-0.04 * dtick, 4.08 * dtick] };
}

// Only the pages that draw a chart pay for the library.
function load() {
  return new Promise((resolve, reject) => {
    const script = h("script", { src: "static/plotly.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      loading = null;
      reject(new Error("the chart library could not be loaded"));
    };
    document.head.append(script);
  });
}
