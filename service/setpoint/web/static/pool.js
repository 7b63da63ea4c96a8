// One pool: the answer, its instances, its cost, and what failed to launch.

import { divisionCard, divisionInBrief, divisionTiles } from "./division.js";
import { h } from "./dom.js";
import { ago, amountOf, amounts, counted, duration, figure, money, words } from "./format.js";
import { answer, badge, card, facts, gauge, legend, link, note, stack, table, tiles } from "./parts.js";

export function poolPage(told) {
  const { pool, now } = told;
  const { goal, fact, division } = pool;
  if (division?.fixed) return [answer(told), divisionTiles(division), divisionCard(division)];
  return [
    answer(told),
    tiles(
      [
        "Instances running",
        figure(fact.running),
        `of ${figure(goal.instances)} planned, at most ${figure(goal.max_instances)}`,
      ],
      [
        "Cost an hour",
        money(fact.hourly_cost),
        goal.max_hourly_cost == null ? "no cap" : `capped at ${money(goal.max_hourly_cost)}`,
      ],
      [
        "Replicas placed",
        figure(goal.replicas - goal.waiting_replicas),
        `${figure(goal.waiting_replicas)} without a place`,
      ],
      [
        "Launch errors",
        figure(pool.launch_errors.length),
        `${counted(pool.backoffs.length, "node type")} in backoff`,
        pool.backoffs.length > 0 && "attention",
      ],
    ),
    division && divisionCard(division),
    h(
      "div.columns",
      { id: "columns" },
      h("div", nodeTypes(pool, now), launchErrors(pool, now), instances(pool, now)),
      h("div", card("states", "Instances by state", null, stack(pool.states), legend(pool.states)), usage(pool)),
    ),
  ];
}

// A pool in brief, beside a deployment that draws on it.
export function poolCard(pool) {
  const [title, { division }] = [["Pool ", link(pool.pool)], pool];
  if (division?.fixed) return card("pool", title, amounts(division.capacity), divisionInBrief(division));
  const types = Object.entries(pool.node_types).filter(([, it]) => Object.keys(it.states).length);
  const tally = (states) => Object.entries(states).map(([state, count]) => `${figure(count)} ${words(state)}`);
  const type = ([name, it]) => [name, `${tally(it.states).join(", ")} · ${money(it.hourly_cost)}/h`];
  const cost = `${money(pool.fact.hourly_cost)} an hour`;
  return card("pool", title, cost, stack(pool.states), legend(pool.states), facts(...types.map(type)));
}

export function launchErrors(pool, now, most = Infinity) {
  const columns = [
    ["When", (it) => ago(it.at, now), "short"],
    ["Request", (it) => it.request_id, "name.labelled"],
    ["Node type", (it) => `${figure(it.count)} × ${it.node_type}`, "name"],
    ["Error", (it) => [it.codes.map((code) => h("span.tag", code)), it.message && note(it.message)], "text"],
  ];
  const rows = pool.launch_errors.toSorted((a, b) => b.at - a.at).slice(0, most);
  const aside =
    rows.length < pool.launch_errors.length
      ? `the last ${rows.length} of ${pool.launch_errors.length}`
      : "by request and node type";
  return rows.length > 0 && card("errors", "Launch errors", aside, table("Launch errors", columns, rows));
}

function nodeTypes(pool, now) {
  const rows = Object.entries(pool.node_types).map(([name, it]) => ({ name, ...it }));
  const backoff = ({ name }) => {
    const it = pool.backoffs.find((each) => each.node_type === name);
    return (
      it && [
        h("span.tag", it.code),
        note(
          it.until
            ? `next try in ${duration(it.until - now)}`
            : `a last resort for ${duration(it.shunned_until - now)}`,
        ),
      ]
    );
  };
  const columns = [
    ["Node type", (it) => it.name, "name"],
    ["Market", (it) => words(it.market ?? "unknown"), "short"],
    ["Instances", (it) => legend(it.states)],
    ["Cost", (it) => gauge(`${money(it.hourly_cost)}/h`, it.hourly_cost, pool.fact.hourly_cost)],
    ["Backoff", backoff, "text"],
  ];
  return card("types", "Node types and cost", null, table("Node types", columns, rows));
}

function instances(pool, now) {
  const total = Object.values(pool.states).reduce((sum, count) => sum + count, 0);
  const columns = [
    ["Instance", (it) => it.cloud_id ?? it.instance, "name"],
    ["Node type", (it) => it.node_type, "name"],
    ["State", (it) => [badge(it.state), [it.notice, it.code].map((text) => text && h("span.tag", text))]],
    ["For", (it) => duration(now - it.since), "short.labelled"],
    ["Replicas", (it) => figure(it.replicas), "number.labelled"],
  ];
  const shown =
    total > pool.instances.length && `${figure(pool.instances.length)} of ${figure(total)}, those in motion first`;
  return total > 0 && card("instances", "Instances", shown, table("Instances", columns, pool.instances));
}

function usage({ fact, goal }) {
  const resource = (name) => {
    const [used, capacity, unmet] = [fact.used, fact.capacity, goal.unmet].map((all) => amountOf(all, name));
    const text = `${figure(used)} of ${figure(capacity)}${unmet ? `, ${figure(unmet)} short` : ""}`;
    return [name, gauge(text, used, capacity)];
  };
  const names = Object.keys({ ...fact.capacity, ...goal.demand });
  return names.length > 0 && card("usage", "Resources in use", null, facts(...names.map(resource)));
}
