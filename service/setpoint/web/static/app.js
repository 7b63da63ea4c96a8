// Shows the page that the address names, and keeps it fresh.

import { get, hasToken, useToken } from "./api.js";
import { report, reportAsking } from "./banner.js";
import { drawCharts, dropCharts } from "./chart.js";
import { deploymentPage } from "./deployment.js";
import { h, patch } from "./dom.js";
import { overviewPage } from "./overview.js";
import { card, note, withCode } from "./parts.js";
import { poolPage } from "./pool.js";

const REFRESH_MS = 2000;
const TYPING_MS = 120;
const SCROLLING_MS = 100;

const main = document.querySelector("main");
const [crumb, pause] = ["crumb", "pause"].map((id) => document.getElementById(id));

let shown = null; // The name whose page is up, which is "" for the overview.
let readAt = null;
let shownHash = null; // The whole address of the data that is up.
let paused = false;
let latest = 0;
let timer;
let scrollTimer;

function address() {
  const [path, query] = location.hash.slice(1).split("?");
  return { name: path.split("/").filter(Boolean).map(decoded).join("/"), query: new URLSearchParams(query) };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function pageOf({ name, query }) {
  if (!name) return overviewPage(query);
  const told = await get(["explain", ...name.split("/")]);
  if (!told.deployment) return { warning: told.warning, body: poolPage(told) };
  const trend = await get(["trend", ...told.name.split("/")]);
  return { warning: told.warning, body: deploymentPage(told, trend), draw: () => drawCharts(trend, told) };
}

async function refresh() {
  clearTimeout(timer);
  const [turn, hash, wanted] = [++latest, location.hash, address()];
  const superseded = () => turn !== latest || hash !== location.hash;
  reportAsking();
  try {
    const page = await pageOf(wanted);
    if (superseded()) return;
    show(wanted, page.body);
    readAt = Date.now();
    report(page.warning ? "old" : paused ? "paused" : "live", page.warning, readAt);
    page.draw?.();
  } catch (error) {
    if (superseded()) return;
    if (error.status === 401) return askForToken();
    fail(wanted, error);
  }
  if (!paused && !document.hidden) refreshIn(REFRESH_MS);
}

function refreshIn(delay) {
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

function show({ name, query }, body) {
  const anotherPage = name !== shown;
  if (anotherPage) {
    dropCharts();
    main.replaceChildren();
    if (shown !== null) main.focus({ preventScroll: true });
  }
  shown = name;
  document.title = name ? `${name} · Setpoint` : "Setpoint";
  crumb.textContent = name;
  patch(main, body);
  if (anotherPage || location.hash !== shownHash) arrive(query, anotherPage);
}

// Puts the search box and the scroll position as they were when the visitor left this address.
function arrive(query, anotherPage) {
  const search = document.getElementById("search");
  if (search) search.value = query.get("q") ?? "";
  scrollTo(0, history.state?.scrollY ?? (anotherPage ? 0 : scrollY));
  shownHash = location.hash;
}

function rememberScroll() {
  if (readAt && location.hash === shownHash) history.replaceState({ scrollY }, "");
}

// The server's messages may begin with a name, so they follow a colon and keep their case.
function fail(wanted, { status, message }) {
  const cause = /[.?]$/.test(message) ? message : `${message}.`;
  if (status === 400 || status === 404) {
    const back = note(h("a", { href: "#/" }, "Back to the fleet"));
    show(wanted, [card("missing", "Not found", null, h("p", "Nothing is at this address: ", withCode(cause)), back)]);
    readAt = null;
    report("live");
  } else {
    if (wanted.name !== shown) {
      show(wanted, []);
      readAt = shownHash = null;
    }
    report("offline", `The page cannot be refreshed: ${cause}`, readAt);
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
  [shown, readAt] = [undefined, null];
  dropCharts();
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

history.scrollRestoration = "manual"; // The browser would restore it before the page's data has come.
addEventListener("click", rememberScroll);
addEventListener("scroll", () => {
  clearTimeout(scrollTimer);
  scrollTimer = setTimeout(rememberScroll, SCROLLING_MS);
});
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
  const query = new URLSearchParams({ q: target.value, state: address().query.get("state") ?? "" });
  history.replaceState(null, "", `#/?${query}`);
  shownHash = location.hash;
  refreshIn(TYPING_MS);
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.select();
});

refresh();
