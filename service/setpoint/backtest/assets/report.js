const PAPER_WIDTH = 680; // In CSS pixels. It fits between the margins of A4 and of Letter.
const MIN_POINTS = 4;
const GAP = 0.07; // Between two panels, as a share of the height.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const root = document.documentElement;
const charts = byId("charts");
const boxes = [...document.querySelectorAll("#results input")];
const legend = [...byId("legend").children];
const moment = (second) => new Date((data.start + second) * 1000).toISOString().slice(0, 19);
const times = data.rate.map((_, index) => moment(index * data.step));

// Only the points in view are drawn, so that each axis fits them.
let view = { first: 0, count: times.length };
const inView = (values) => values.slice(view.first, view.first + view.count);

const colour = (name, element = root) => getComputedStyle(element).getPropertyValue(name).trim();

// Plotly reads tags and entities in a name, and these names come from users.
const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const panels = [
  { title: "<b>Traffic</b>, in requests a second", height: 2 },
  { title: "<b>Replicas</b> paid for, and ready (dotted)", height: 4 },
  ...data.latencies.map((latency) => ({ ...latency, title: `<b>${latency.title}</b>, in seconds`, height: 2.4 })),
].map((panel, index) => ({ ...panel, suffix: index ? index + 1 : "" }));
const [trafficPanel, replicaPanel, ...latencyPanels] = panels;

function line(name, panel, values, style) {
  const points = { x: inView(times), y: inView(values), yaxis: `y${panel.suffix}` };
  return { name: asText(name), ...points, mode: "lines", connectgaps: true, line: { width: 1.5, ...style } };
}

function area(name, panel, values, width) {
  const color = colour("--traffic");
  return { ...line(name, panel, values, { color, width }), fill: "tozeroy", fillcolor: `${color}38` };
}

function series() {
  const all = [area("traffic", trafficPanel, data.rate, 1)];
  if (data.capacity) {
    const needed = data.rate.map((rate) => rate / data.capacity);
    all.push(area("needed, if always full", replicaPanel, needed, 0));
  }
  data.runs.forEach((run, index) => {
    if (!boxes[index].checked) return;
    const color = colour("--colour", boxes[index]);
    all.push(
      line(run.name, replicaPanel, run.replicas, { color }),
      line(`${run.name}, ready`, replicaPanel, run.ready, { color, width: 1, dash: "dot" }),
      ...latencyPanels.map((panel) => line(run.name, panel, run[panel.key], { color })),
    );
  });
  return all;
}

function label(text, y, more) {
  const place = { x: 0, y, xref: "paper", yref: "paper", xanchor: "left", yanchor: "bottom" };
  return { text, ...place, showarrow: false, ...more };
}

function layout() {
  const axis = { gridcolor: colour("--line"), zerolinecolor: colour("--line"), automargin: true, ticklabelstandoff: 5 };
  const shown = inView(times);
  const result = {
    width: root.classList.contains("printing") ? PAPER_WIDTH : charts.clientWidth,
    height: charts.clientHeight,
    margin: { l: 44, r: 16, t: data.warmUp ? 48 : 32, b: 44 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: "system-ui, sans-serif", size: 12, color: colour("--quiet") },
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("--card"), font: { color: colour("--ink") }, namelength: -1 },
    xaxis: { ...axis, type: "date", anchor: `y${panels.length}`, range: [shown[0], shown.at(-1)] },
    annotations: [],
    shapes: [],
  };
  const unit = (1 - GAP * (panels.length - 1)) / panels.reduce((sum, panel) => sum + panel.height, 0);
  let top = 1;
  for (const { title, height, limit, suffix } of panels) {
    const domain = [Math.max(0, top - height * unit), top];
    result[`yaxis${suffix}`] = { ...axis, domain, rangemode: "tozero", fixedrange: true, hoverformat: ",.3~f" };
    result.annotations.push(label(title, top, { font: { size: 13, color: colour("--ink") } }));
    if (typeof limit === "number") {
      const line = { color: colour("--bad"), width: 1, dash: "dash" };
      result.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref: `y${suffix}`, y0: limit, y1: limit, line });
    }
    top = domain[0] - GAP;
  }
  if (data.warmUp > view.first * data.step) {
    const shade = { fillcolor: colour("--traffic"), opacity: 0.12, line: { width: 0 } };
    result.shapes.push({ type: "rect", x0: shown[0], x1: moment(data.warmUp), yref: "paper", y0: 0, y1: 1, ...shade });
    result.annotations.push(label("Warm-up (shaded), not scored", 1, { yshift: 20 }));
  }
  return result;
}

function draw() {
  for (const [index, button] of legend.entries()) button.setAttribute("aria-pressed", boxes[index].checked);
  byId("zoom-in").disabled = view.count <= MIN_POINTS;
  byId("earlier").disabled = view.first === 0;
  byId("later").disabled = view.first + view.count === times.length;
  byId("reset").disabled = view.count === times.length;
  Plotly.react(charts, series(), layout(), { displayModeBar: false, doubleClick: false, showTips: false });
}

function zoom(first, wanted) {
  const count = Math.min(Math.max(Math.round(wanted), MIN_POINTS), times.length);
  view = { first: Math.min(Math.max(Math.round(first), 0), times.length - count), count };
  draw();
}

function zoomToDrag(change) {
  if (!("xaxis.range[0]" in change || "xaxis.range[1]" in change)) return;
  const axis = charts.layout.xaxis;
  const [first, last] = axis.range.map((time) => (Date.parse(`${isoTime(time)}Z`) / 1000 - data.start) / data.step);
  zoom(first, last - first + 1);
}

// Plotly leaves out the time of day when it is midnight.
const isoTime = (time) => (time.length > 10 ? time.replace(" ", "T") : `${time}T00:00`);

function drawForPaper(printing) {
  root.classList.toggle("printing", printing);
  draw();
}

byId("drawing").hidden = false;
draw();

const reset = () => zoom(0, times.length);
charts.on("plotly_relayout", zoomToDrag);
charts.on("plotly_doubleclick", reset);
byId("reset").addEventListener("click", reset);
byId("zoom-in").addEventListener("click", () => zoom(view.first + view.count / 4, view.count / 2));
byId("earlier").addEventListener("click", () => zoom(view.first - view.count / 2, view.count));
byId("later").addEventListener("click", () => zoom(view.first + view.count / 2, view.count));
boxes.forEach((box, index) => {
  box.addEventListener("change", draw);
  legend[index].addEventListener("click", () => box.click());
});
// Plotly would take a swipe for a zoom, and the page would not scroll.
charts.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
// After Back, the browser restores the boxes later than this script runs, and sends no change event.
addEventListener("pageshow", draw);
addEventListener("resize", draw);
addEventListener("beforeprint", () => drawForPaper(true));
addEventListener("afterprint", () => drawForPaper(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
