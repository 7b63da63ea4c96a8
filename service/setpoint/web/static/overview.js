// Every deployment and pool at a glance. The server searches and pages, so the browser never holds more than one page.

import { get } from "./api.js";
import { h } from "./dom.js";
import { counted, figure, money } from "./format.js";
import { badge, card, legend, link, meter, note, stack, table, tiles } from "./parts.js";

const PAGE_ROWS = { deployments: 50, pools: 10 };

const conditions = (row) => row.conditions.map((type) => h("span.tag", type));
const state = (row) => [badge(row.state), row.mode === "shadow" && row.state !== "shadow" && badge("shadow")];
const replicas = (row) => {
  const scale = Math.max(row.max_replicas, row.target, row.ready);
  return h(
    "span.gauge",
    h("span", `${figure(row.ready)} / ${figure(row.target)}`),
    meter(row.ready, scale, row.target),
  );
};

const COLUMNS = {
  deployments: [
    ["Deployment", (row) => link(row.name), "name"],
    ["State", state],
    ["Ready / target", replicas],
    ["Max", (row) => figure(row.max_replicas), "number.wide"],
    ["Load", (row) => figure(row.load), "number.wide"],
    ["Requests/s", (row) => figure(row.rate), "number.wide"],
    ["Policy", (row) => row.policy, "wide"],
    ["Conditions", conditions, "wide"],
  ],
  pools: [
    ["Pool", (row) => link(row.name), "name"],
    ["State", state],
    ["Instances", (row) => [stack(row.instances), legend(row.instances)], "wide"],
    ["Cost/h", (row) => money(row.hourly_cost), "number"],
    ["Launch errors", (row) => figure(row.launch_errors), "number.wide"],
    ["Conditions", conditions, "wide"],
  ],
};

export async function overviewPage(query) {
  const filter = { q: query.get("q") ?? "", state: query.get("state") ?? "" };
  const page = (kind) => get([kind], { ...filter, offset: query.get(kind) ?? 0, limit: PAGE_ROWS[kind] });
  const [{ totals, warning }, deployments, pools] = await Promise.all([
    get(["fleet"]),
    page("deployments"),
    page("pools"),
  ]);
  const empty = totals.deployments + totals.pools === 0;
  const body = [
    h("h1.unseen", "Fleet"),
    summary(totals),
    filters(totals, filter),
    deployments.matched > 0 && listing("deployments", "Deployments", deployments, query),
    pools.matched > 0 && listing("pools", "Pools", pools, query),
    empty &&
      card("empty", "No apps or pools yet", null, note("Create one with ", h("code", "setpoint apply -f FILE"), ".")),
    !empty &&
      deployments.matched + pools.matched === 0 &&
      card("empty", "Nothing matches", null, note(h("a", { href: "#/" }, "Show everything"))),
  ];
  return { warning, body };
}

function summary(totals) {
  const needAttention = totals.states.attention ?? 0;
  return tiles(
    [
      "Need attention",
      figure(needAttention),
      `of ${counted(totals.deployments, "deployment")} and ${counted(totals.pools, "pool")}`,
      needAttention && "attention",
    ],
    ["Replicas ready", figure(totals.ready), `of ${figure(totals.target)} wanted`],
    ["Instances running", figure(totals.instances), `in ${counted(totals.pools, "pool")}`],
    ["Cost an hour", money(totals.hourly_cost), `${money(totals.hourly_cost * 24)} a day at this rate`],
  );
}

function filters(totals, { q, state: chosen }) {
  const chip = (state, label, count) => {
    const attributes = { href: `#/?${new URLSearchParams({ q, state })}`, "aria-current": state === chosen && "true" };
    return h("a.chip", attributes, label, h("span.aside", figure(count)));
  };
  const counts = { ...totals.states, ...(chosen && { [chosen]: totals.states[chosen] ?? 0 }) };
  return h(
    "div.filters",
    { id: "filters", role: "search" },
    h("input", {
      id: "search",
      type: "search",
      value: q,
      maxlength: 200,
      autocomplete: "off",
      "aria-label": "Search",
      placeholder: "Search names and conditions   /",
    }),
    chip("", "all", totals.deployments + totals.pools),
    Object.entries(counts).map(([state, count]) => chip(state, state, count)),
  );
}

function listing(kind, title, { matched, offset, rows }, query) {
  const size = PAGE_ROWS[kind];
  const turn = (label, to, possible) => {
    const href = `#/?${new URLSearchParams({ ...Object.fromEntries(query), [kind]: possible ? to : offset })}`;
    return h("a.chip", { href, "aria-disabled": !possible && "true" }, label);
  };
  const pager = (matched > size || offset > 0) && [
    `${figure(Math.min(offset + 1, matched))}–${figure(Math.min(offset + size, matched))} of ${figure(matched)}`,
    turn("Previous", Math.max(0, Math.min(offset, matched) - size), offset > 0),
    turn("Next", offset + size, offset + size < matched),
  ];
  return card(kind, title, pager, table(title, COLUMNS[kind], rows));
}
