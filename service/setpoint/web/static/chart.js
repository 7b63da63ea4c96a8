// A deployment's charts: its replicas against the signal that its policy cites, and a small one for each other signal.

import { h } from "./dom.js";
import { inUnit } from "./format.js";
import { card, note } from "./parts.js";

const WINDOW_S = 20 * 60;
const CONFIG = { displayModeBar: false, responsive: true };
const UNITS = {
  number: { factor: 1, axis: { exponentformat: "SI", hoverformat: ",.4~r" } },
  seconds: { factor: 1, axis: { ticksuffix: "s", tickformat: "~s", hoverformat: ".3~s" } },
  share: {
    factor: 100,
    axis: { ticksuffix: "%", hoverformat: ".4~r", rangemode: "normal", autorangeoptions: { include: 100 } },
  },
};

let loading;

const plot = (id, label) =>
  h("div.plot", { id, role: "img", "aria-label": `${label}, over the last twenty minutes`, "data-foreign": "" });
const plotId = (signal) => `chart-${signal.name}`;
const key = (entries) =>
  h(
    "ul.legend",
    Object.entries(entries).map(([series, name]) => name && h("li", { "data-series": series }, name)),
  );

export function chartCards({ signals: [cited, ...others] }) {
  const small = (signal) =>
    h(
      "figure",
      { "data-key": signal.name },
      h(
        "figcaption.heading",
        signal.label,
        signal.limit != null && key({ limit: `${signal.limit_name} ${inUnit(signal.limit, signal.unit)}` }),
      ),
      plot(plotId(signal), signal.label),
    );
  return [
    card(
      "trend",
      "Traffic and replicas",
      key({ load: cited?.label, ready: "Ready", target: "Target" }),
      plot("chart", `${cited?.label ?? "No traffic"} against ready and target replicas`),
    ),
    others.length > 0 && card("signals", "Other signals", null, h("div.figures", others.map(small))),
  ];
}

export async function drawCharts(trend, told) {
  loading ??= load();
  const Plotly = await loading;
  const [cited, ...others] = trend.signals;
  const draw = (id, figure) => {
    const element = document.getElementById(id);
    if (!element) return;
    if (!Plotly) return element.replaceChildren(note("The chart library could not be loaded. It is tried again."));
    element.querySelector(".note")?.remove();
    const { traces, layout } = figure(frame(element, trend, told.as_of));
    Plotly.react(element, traces, layout, CONFIG);
  };
  draw("chart", (parts) => replicasFigure(parts, trend, cited, told));
  for (const signal of others) draw(plotId(signal), (parts) => signalFigure(parts, signal));
}

export function dropCharts() {
  for (const element of document.querySelectorAll(".plot")) window.Plotly?.purge(element);
}

// What every chart has: its colours, its times and its layout. Each series lasts until `end`.
function frame(element, trend, end) {
  const styles = getComputedStyle(element);
  const colour = (name) => styles.getPropertyValue(`--${name}`).trim();
  const x = [...trend.ts, end].map((ts) => new Date(ts * 1000));
  const start = Math.max(end - WINDOW_S, Math.min(trend.ts[0] ?? end, end - 60));
  const axis = { fixedrange: true, zeroline: false, gridcolor: colour("line"), ticklabelstandoff: 6 };
  const line = (name, y, tone, style) => ({ x, y, name, mode: "lines", line: { color: colour(tone), ...style } });
  const layout = {
    margin: { l: 56, r: 24, t: 8, b: 28 },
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
      nticks: Math.ceil(element.clientWidth / 100),
      tickformat: end - start > 300 ? "%H:%M" : "%H:%M:%S",
      hoverformat: "%H:%M:%S",
      range: [new Date(1000 * start), x.at(-1)],
    },
  };
  return { x, colour, axis, line, layout };
}

function replicasFigure({ x, colour, axis, line, layout }, trend, cited, { deployment: { goal, fact } }) {
  const [label, values] = cited ? [plain(cited.label), extended(cited)] : ["", []];
  const [ready, target] = [trend.ready.concat(fact.ready), trend.target.concat(goal.target)];
  const traces = [
    { ...area(x, values), mode: "none", hoverinfo: "skip", fill: "tozeroy", fillcolor: colour("load-fill") },
    line(label, values, "load", { width: 1.5 }),
    { ...line("Ready", ready, "ready", { shape: "hv", width: 2.5 }), yaxis: "y2" },
    { ...line("Target", target, "target", { shape: "hv", width: 2, dash: "4px,3px" }), yaxis: "y2" },
  ];
  const titled = (text, all) => ({ ...axis, ...scale(all), automargin: true, title: { text, standoff: 8 } });
  const yaxis = { ...titled(label, values), ...UNITS[cited?.unit ?? "number"].axis, side: "right" };
  const yaxis2 = { ...titled("Replicas", [...target, ...ready]), showgrid: false, overlaying: "y" };
  return { traces, layout: { ...layout, yaxis, yaxis2 } };
}

function signalFigure({ x, axis, line, layout }, signal) {
  const unit = UNITS[signal.unit];
  const traces = [line(plain(signal.label), extended(signal), "signal", { width: 1.5 })];
  if (signal.limit != null) {
    const limit = x.map(() => signal.limit * unit.factor);
    traces.push(line(signal.limit_name, limit, "limit", { width: 1.5, dash: "4px,3px" }));
  }
  return { traces, layout: { ...layout, yaxis: { ...axis, nticks: 4, rangemode: "tozero", ...unit.axis } } };
}

const extended = ({ values, unit }) => values.concat(values.at(-1)).map((it) => it && it * UNITS[unit].factor);

// Plotly reads tags in its labels, and a label may hold the name of a user's gauge.
const plain = (label) => label.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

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

// Only the pages that draw a chart pay for the library. It gives null if it fails, and the next refresh tries again.
function load() {
  return new Promise((resolve) => {
    const script = h("script", { src: "static/plotly.js" });
    script.onload = script.onerror = () => {
      script.remove();
      if (!window.Plotly) loading = null;
      resolve(window.Plotly ?? null);
    };
    document.head.append(script);
  });
}
