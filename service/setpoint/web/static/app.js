// Shows the page that the address names, and keeps it fresh.

import { get, hasToken, useToken } from "./api.js";
import { drawChart, dropChart } from "./chart.js";
import { deploymentPage } from "./deployment.js";
import { h, patch } from "./dom.js";
import { overviewPage } from "./overview.js";
import { card, note, withCode } from "./parts.js";
import { poolPage } from "./pool.js";

const REFRESH_MS = 2000;
const TYPING_MS = 120;

const main = document.querySelector("main");
const [alert, crumb, link, pause] = ["alert", "crumb", "link", "pause"].map((id) => document.getElementById(id));

let shown = null; // The name whose page is up, which is "" for the overview.
let paused = false;
let latest = 0;
let timer;

function address() {
  const [name, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { name, query: new URLSearchParams(query) };
}

async function pageOf({ name, query }) {
  if (!name) return overviewPage(query);
  const told = await get(["explain", ...name.split("/")]);
  if (!told.deployment) return { warning: told.warning, body: poolPage(told) };
  const trend = await get(["trend", ...told.name.split("/")]);
  return { warning: told.warning, body: deploymentPage(told, trend), draw: () => drawChart(trend, told) };
}

async function refresh() {
  clearTimeout(timer);
  const [turn, wanted] = [++latest, address()];
  try {
    const page = await pageOf(wanted);
    if (turn !== latest) return;
    show(wanted.name, page.body);
    report(page.warning ? "old" : paused ? "paused" : "live", page.warning);
    await page.draw?.();
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401) return askForToken();
    fail(wanted.name, error);
  }
  if (turn === latest && !paused && !document.hidden) refreshIn(REFRESH_MS);
}

function refreshIn(delay) {
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

function show(name, body) {
  if (name !== shown) {
    dropChart();
    main.replaceChildren();
    if (shown !== null) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shown = name;
  document.title = name ? `${name} · Setpoint` : "Setpoint";
  crumb.textContent = name;
  patch(main, body);
}

function report(state, warning) {
  link.dataset.state = state;
  patch(link, [state]);
  alert.hidden = !warning;
  patch(alert, warning ? withCode(warning) : []);
}

function fail(name, { status, message }) {
  const sentence = `${message[0].toUpperCase()}${message.slice(1)}.`.replace("?.", "?");
  if (status === 400 || status === 404) {
    show(name, [
      card("missing", "Not found", null, h("p", sentence), note(h("a", { href: "#/" }, "Back to the fleet"))),
    ]);
    report("live");
  } else {
    if (name !== shown) show(name, []);
    report("offline", main.hasChildNodes() ? `${sentence} What is shown is from before.` : sentence);
  }
}

function askForToken() {
  const field = h("input", { id: "token", type: "password", required: "", autocomplete: "current-password" });
  const form = h("form", h("label", { for: "token" }, "Token"), field, h("button", "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    useToken(field.value);
    refresh();
  });
  shown = undefined;
  dropChart();
  main.replaceChildren(
    card(
      "login",
      "This dashboard needs a token",
      null,
      form,
      note("It is the worker's ", h("code", "http_token"), " setting. It is kept until this tab is closed."),
    ),
  );
  report("locked", hasToken() && "That token was not accepted.");
  field.focus();
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => !document.hidden && !paused && shown !== undefined && refresh());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  refresh();
});

main.addEventListener("input", ({ target }) => {
  if (target.id !== "search") return;
  history.replaceState(
    null,
    "",
    `#/?${new URLSearchParams({ q: target.value, state: address().query.get("state") ?? "" })}`,
  );
  refreshIn(TYPING_MS);
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.select();
});

refresh();
