const data = JSON.parse(document.getElementById("data").textContent);
const boxes = [...document.querySelectorAll("#results input")];
const moment = (second) => new Date((data.start + second) * 1000).toISOString().slice(0, 19);
const times = data.rate.map((_, index) => moment(index * data.step));

const colour = (name, element = document.body) => getComputedStyle(element).getPropertyValue(name).trim();

// Plotly reads tags and entities in a name, and these names come from users.
const asText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function line(name, yaxis, y, color, more = {}) {
  return { name: asText(name), x: times, y, yaxis, mode: "lines", line: { color, width: 1.5 }, ...more };
}

function area(name, yaxis, y, width, more = {}) {
  const color = colour("--traffic");
  return line(name, yaxis, y, color, { fill: "tozeroy", fillcolor: `${color}38`, line: { color, width }, ...more });
}

function series() {
  const needed = data.rate.map((rate) => rate / data.capacity);
  const all = [
    area("traffic", "y", data.rate, 1, { showlegend: false }),
    area("needed, if always full", "y2", needed, 0),
  ];
  data.runs.forEach((run, index) => {
    if (!boxes[index].checked) return;
    const color = colour("--colour", boxes[index]);
    all.push(line(run.name, "y2", run.replicas, color), line(run.name, "y3", run.wait, color, { showlegend: false }));
  });
  return all;
}

function layout() {
  const axis = { gridcolor: colour("--line"), zerolinecolor: colour("--line"), automargin: true };
  const panel = (domain) => ({ ...axis, domain, rangemode: "tozero", fixedrange: true, hoverformat: ",.2f" });
  const title = (text, y) => ({
    text,
    y,
    x: 0,
    xref: "paper",
    yref: "paper",
    xanchor: "left",
    yanchor: "bottom",
    showarrow: false,
    font: { size: 13, color: colour("--ink") },
  });
  const limit = { color: colour("--bad"), width: 1, dash: "dash" };
  const shapes = [
    { type: "line", xref: "paper", x0: 0, x1: 1, yref: "y3", y0: data.maxWait, y1: data.maxWait, line: limit },
  ];
  if (data.warmUp) {
    const shade = { fillcolor: colour("--traffic"), opacity: 0.12, line: { width: 0 } };
    shapes.push({ type: "rect", x0: moment(0), x1: moment(data.warmUp), yref: "paper", y0: 0, y1: 1, ...shade });
  }
  return {
    uirevision: "keep the zoom",
    margin: { l: 44, r: 8, t: 28, b: 36 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: "system-ui, sans-serif", size: 12, color: colour("--quiet") },
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("--card"), bordercolor: colour("--line"), font: { color: colour("--ink") } },
    legend: { orientation: "h", x: 0, y: -0.07, yanchor: "top", itemclick: false, itemdoubleclick: false },
    xaxis: { ...axis, type: "date", anchor: "y3" },
    yaxis: panel([0.8, 1]),
    yaxis2: panel([0.31, 0.72]),
    yaxis3: panel([0, 0.23]),
    annotations: [
      title("<b>Traffic</b>, in requests a second", 1),
      title("<b>Replicas</b> paid for", 0.72),
      title("<b>Longest wait</b> in seconds, and its limit", 0.23),
    ],
    shapes,
  };
}

const draw = () => Plotly.react("charts", series(), layout(), { responsive: true, displayModeBar: false });

for (const box of boxes) box.addEventListener("change", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
