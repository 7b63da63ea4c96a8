// Every deployment and pool at a glance. The server searches and pages, so the browser never holds more than one page.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amountOf, amounts, counted, duration, figure, money } from "./format.js";
import { badge, card, gauge, legend, link, note, stack, table, tiles } from "./parts.js";

const conditions = (row) => row.conditions.map((type) => h("span.badge", { "data-state": "attention" }, type));
const shadow = (row) => row.mode === "shadow" && row.state !== "shadow" && [" ", badge("shadow")];
const state = (row) => [badge(row.state), shadow(row)];
const replicas = ({ ready, target, max_replicas }) =>
  gauge(`${figure(ready)} / ${figure(target)}`, ready, Math.max(max_replicas, target, ready), target);
const launchErrors = (row) => row.launch_errors > 0 && h("span.aside", counted(row.launch_errors, "launch error"));
const instances = (row) => [stack(row.instances), legend(row.instances)];
const granted = ({ capacity, granted }) =>
  Object.entries(capacity).map(([name, all]) => {
    const part = amountOf(granted, name);
    return gauge(`${figure(part)} of ${figure(all)} ${name}`, part, all);
  });

const LISTS = {
  attention: {
    title: "Need attention",
    size: 20,
    columns: (now) => [
      ["Name", (row) => [row.instances && h("span.aside", "pool "), link(row.name), shadow(row)], "name"],
      ["Conditions", (row) => [conditions(row), launchErrors(row)]],
      ["For", (row) => row.attention_since && duration(now - row.attention_since), "labelled"],
      ["Ready / target", (row) => !row.instances && replicas(row), "labelled"],
    ],
  },
  deployments: {
    title: "Deployments",
    size: 50,
    columns: () => [
      ["Deployment", (row) => link(row.name), "name"],
      ["State", state],
      ["Ready / target", replicas, "labelled"],
      ["Max", (row) => figure(row.max_replicas), "number.labelled"],
      ["In flight", (row) => figure(row.load), "number.labelled"],
      ["Requests/s", (row) => figure(row.rate), "number.labelled"],
      ["Policy", (row) => row.policy, "labelled"],
    ],
  },
  pools: {
    title: "Pools",
    size: 10,
    columns: () => [
      ["Pool", (row) => link(row.name), "name"],
      ["State", state],
      ["In use", (row) => (row.fixed ? granted(row.fixed) : instances(row)), "labelled"],
      ["Cost/h", (row) => money(row.hourly_cost), "number.labelled"],
      ["Launch errors", (row) => figure(row.fixed ? null : row.launch_errors), "number.labelled"],
    ],
  },
};

export async function overviewPage(query) {
  const filter = { q: query.get("q") ?? "", state: query.get("state") ?? "" };
  const page = (kind, without = "") =>
    get([kind], { ...filter, without, offset: query.get(kind) ?? 0, limit: LISTS[kind].size });
  const [{ now, totals, warning, incidents }, attention, deployments, pools] = await Promise.all([
    get(["fleet"]),
    page("attention"),
    page("deployments", "attention"),
    page("pools", "attention"),
  ]);
  const matching = Object.entries({ attention, deployments, pools }).filter(([, found]) => found.matched > 0);
  const nothing =
    totals.deployments + totals.pools === 0
      ? card("empty", "No apps or pools yet", null, note("Create one with ", h("code", "setpoint apply -f FILE"), "."))
      : card("empty", "Nothing matches", null, note(h("a", { href: "#/" }, "Show everything")));
  const body = [
    h("h1.unseen", "Fleet"),
    summary(totals, incidents),
    incidents.length > 0 && h("ul.causes", { id: "incidents" }, incidents.map(incident)),
    filters(totals, filter, [deployments, pools]),
    matching.length ? matching.map(([kind, found]) => listing(kind, found, query, now)) : nothing,
  ];
  return { warning, body };
}

const incident = (text) => h("li.cause", { "data-state": "attention" }, text);

function summary(totals, incidents) {
  const needAttention = (totals.states.attention ?? 0) + incidents.length;
  const elastic = totals.pools - totals.fixed_pools;
  return tiles(
    [
      "Need attention",
      needAttention ? h("a", { href: "#/?state=attention" }, figure(needAttention)) : "0",
      `of ${counted(totals.deployments, "deployment")} and ${counted(totals.pools, "pool")}`,
      needAttention && "attention",
    ],
    ["Replicas ready", figure(totals.ready), `of ${figure(totals.target)} wanted`],
    totals.fixed_pools > 0 && [
      "Granted in fixed pools",
      amounts(totals.fixed.granted),
      `of ${amounts(totals.fixed.capacity)}`,
    ],
    elastic > 0 && ["Instances running", figure(totals.instances), `in ${counted(elastic, "pool")}`],
    elastic > 0 && ["Cost an hour", money(totals.hourly_cost), `${money(totals.hourly_cost * 24)} a day at this rate`],
  );
}

// Each chip counts the rows that it would show, so it follows the search.
function filters(totals, { q, state: chosen }, pages) {
  const sum = (counts) => counts.reduce((total, count) => total + count, 0);
  const chip = (state) => {
    const count = sum(pages.flatMap(({ states }) => (state ? (states[state] ?? 0) : Object.values(states))));
    const attributes = { href: `#/?${new URLSearchParams({ q, state })}`, "aria-current": state === chosen && "true" };
    return h("a.chip", { ...attributes, "data-key": `state ${state}` }, state || "all", h("span.aside", figure(count)));
  };
  return h(
    "div.filters",
    { id: "filters", role: "search" },
    h("input", {
      id: "search",
      type: "search",
      maxlength: 200,
      autocomplete: "off",
      "aria-label": "Search",
      placeholder: "Search names and conditions   /",
    }),
    [...new Set(["", ...Object.keys(totals.states), chosen])].map(chip),
  );
}

function listing(kind, { matched, offset, rows }, query, now) {
  const { title, size, columns } = LISTS[kind];
  const turn = (label, to, possible) => {
    const href = `#/?${new URLSearchParams({ ...Object.fromEntries(query), [kind]: possible ? to : offset })}`;
    return h("a.chip", { href, "aria-disabled": !possible && "true" }, label);
  };
  const pager = (matched > size || offset > 0) && [
    `${figure(Math.min(offset + 1, matched))}–${figure(Math.min(offset + size, matched))} of ${figure(matched)}`,
    turn("Previous", Math.max(0, Math.min(offset, matched) - size), offset > 0),
    turn("Next", offset + size, offset + size < matched),
  ];
  return card(kind, title, pager, table(title, columns(now), rows));
}
