// One deployment: the answer, its charts, its rollout, and what it decided.

import { chartCard } from "./chart.js";
import { h } from "./dom.js";
import { ago, counted, duration, figure, words } from "./format.js";
import { answer, badge, card, legend, note, table, tiles } from "./parts.js";
import { launchErrors, poolCard } from "./pool.js";

const ERRORS_SHOWN = 4;

export function deploymentPage(told, trend) {
  const { deployment: status, pool, now } = told;
  const { goal, fact, inputs, fleet } = status;
  const limit = goal.limited_by
    ? `limited by ${goal.limited_by}`
    : `between ${figure(goal.min_replicas)} and ${figure(goal.max_replicas)}`;
  return [
    answer(told),
    tiles(
      [status.mode === "shadow" ? "Recommended" : "Target", figure(goal.target), limit],
      [
        "Ready",
        figure(fact.ready),
        fact.observed_at == null
          ? "not reported"
          : `of ${figure(fact.replicas)} running, ${ago(fact.observed_at, now)}`,
      ],
      [
        "Load",
        figure(inputs.load),
        inputs.load == null ? "not measured" : `${figure(inputs.ongoing)} ongoing, ${figure(inputs.queued)} queued`,
      ],
      [
        "Requests/s",
        figure(inputs.rate),
        inputs.late_rate == null ? counted(inputs.fresh_sources, "fresh source") : `${figure(inputs.late_rate)} late`,
      ],
    ),
    h(
      "div.columns",
      { id: "columns" },
      h(
        "div",
        chartCard(trend),
        decisions(status, now),
        fleet?.failures.length > 0 && failures(fleet, now),
        pool && launchErrors(pool, now, ERRORS_SHOWN),
      ),
      h("div", fleet && replicas(fleet, now), pool && poolCard(pool), details(status, now)),
    ),
  ];
}

function replicas(fleet, now) {
  const { rollout } = fleet;
  const spot = fleet.replicas.filter((it) => it.market === "spot").length;
  const cell = (it) =>
    h(
      "li",
      {
        "data-state": it.state,
        class: it.version === fleet.version ? "current" : "outdated",
        title: `${it.replica}: ${it.version}, ${words(it.market)}, ${it.state} for ${duration(now - it.since)}${it.leaving ? `, leaving (${it.leaving})` : ""}`,
      },
      h("b", it.ordinal ?? "–"),
      h("span", it.version),
      h("span", it.state),
    );
  const progress = rollout && [
    `${figure(rollout.updated)} on ${fleet.version}, ${figure(rollout.ready)} of them ready; ${figure(rollout.outdated)} outdated`,
    rollout.held > 0 && `; ${figure(rollout.held)} held by the partition`,
    rollout.failures > 0 && `; ${counted(rollout.failures, "failure")}`,
    ".",
  ];
  return card(
    "replicas",
    "Replicas by ordinal",
    rollout ? [badge(rollout.phase), `for ${duration(now - rollout.since)}`] : fleet.version,
    h("ol.ordinals", fleet.replicas.map(cell)),
    legend({ ...fleet.states, ...(spot > 0 && !fleet.unlisted && { on_spot: spot }) }),
    progress && note(progress),
    fleet.unlisted > 0 && note(`${figure(fleet.unlisted)} more are not drawn.`),
  );
}

function decisions(status, now) {
  const columns = [
    ["When", (it) => ago(it.ts, now), "short"],
    ["Target", (it) => `${figure(it.previous)} → ${figure(it.replicas)}`, "short"],
    ["Reason", (it) => h("span.tag", it.reason), "short"],
    ["Detail", (it) => it.detail, "text"],
  ];
  const rows = status.decisions.toReversed();
  return card(
    "decisions",
    "Recent decisions",
    null,
    rows.length ? table("Recent decisions", columns, rows) : note("None yet."),
  );
}

function failures(fleet, now) {
  const columns = [
    ["When", (it) => ago(it.ts, now), "short"],
    ["Replica", (it) => it.replica, "wide.name"],
    ["Version", (it) => it.version, "name"],
    ["Cause", (it) => [h("span.tag", it.cause), it.message], "text"],
  ];
  return card("failures", "Replica failures", null, table("Replica failures", columns, fleet.failures.toReversed()));
}

function details({ policy, control, mode, inputs, config }, now) {
  const facts = [
    ["Policy", policy],
    ["Control", `${control}, ${mode}`],
    ["Sources", `${figure(inputs.fresh_sources)} fresh, ${figure(inputs.stale_sources)} stale`],
    ["Last metric", inputs.heard_at == null ? "never" : ago(inputs.heard_at, now)],
    inputs.silent_replicas > 0 && ["Silent replicas", figure(inputs.silent_replicas)],
    ...Object.entries(inputs.gauges).map(([name, value]) => [name, figure(value)]),
    config && [
      "Config",
      config.in_step == null
        ? "not reported"
        : config.in_step
          ? "in step"
          : `differs at ${config.differing.join(", ")}`,
    ],
  ];
  return card(
    "details",
    "Details",
    null,
    h(
      "dl.facts",
      facts.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
    ),
  );
}
