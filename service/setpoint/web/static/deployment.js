// One deployment: the answer, its charts, its rollout, and what it decided.

import { chartCards } from "./chart.js";
import { h } from "./dom.js";
import { ago, counted, figure, percent } from "./format.js";
import { answer, card, facts, note, table, tiles } from "./parts.js";
import { launchErrors, poolCard } from "./pool.js";
import { failuresCard, replicaList, replicasCard } from "./replicas.js";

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
        "Requests in flight",
        figure(inputs.load),
        inputs.load == null ? "not measured" : `${figure(inputs.ongoing)} ongoing, ${figure(inputs.queued)} queued`,
      ],
      [
        "Requests a second",
        figure(inputs.rate),
        inputs.late_rate == null ? counted(inputs.fresh_sources, "fresh source") : `${figure(inputs.late_rate)} late`,
      ],
      status.learned?.on_time != null && ["On time", percent(status.learned.on_time), "of about a day's requests"],
    ),
    h(
      "div.columns",
      { id: "columns" },
      h(
        "div",
        chartCards(trend),
        decisions(status, now),
        fleet && [failuresCard(fleet, now), replicaList(fleet, now)],
        pool && launchErrors(pool, now, ERRORS_SHOWN),
      ),
      h("div", fleet && replicasCard(fleet, now), learned(told), pool && poolCard(pool), details(status, now)),
    ),
  ];
}

function decisions(status, now) {
  const origin = ({ previous, replicas }) =>
    previous == null || previous === replicas ? "" : `${figure(previous)} → `;
  const columns = [
    ["When", (it) => ago(it.ts, now), "short"],
    ["Target", (it) => origin(it) + figure(it.replicas), "short.labelled"],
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

function learned(told) {
  const rows = Object.entries(told.learned);
  return rows.length > 0 && card("learned", "What the policy has learned", null, facts(...rows));
}

function details({ policy, control, mode, inputs, config }, now) {
  const rows = [
    ["Policy", policy],
    ["Control", `${control}, ${mode}`],
    ["Sources", `${figure(inputs.fresh_sources)} fresh, ${figure(inputs.stale_sources)} stale`],
    ["Last metric", inputs.heard_at == null ? "never" : ago(inputs.heard_at, now)],
    inputs.silent_replicas > 0 && ["Silent replicas", figure(inputs.silent_replicas)],
    ...Object.entries(inputs.gauges).map(([name, value]) => [
      name,
      name === "kv_cache" ? percent(value) : figure(value),
    ]),
    config && [
      "Config",
      config.in_step == null
        ? "not reported"
        : config.in_step
          ? "in step"
          : `differs at ${config.differing.join(", ")}`,
    ],
  ];
  return card("details", "Details", null, facts(...rows));
}
