// The replicas that Setpoint manages for a deployment: their versions, the rollout, and their failures.

import { h } from "./dom.js";
import { ago, counted, duration, figure, words } from "./format.js";
import { badge, card, legend, note, table } from "./parts.js";

export function replicasCard(fleet, now) {
  const { rollout, replicas, unlisted } = fleet;
  const spot = replicas.filter((it) => it.market === "spot").length;
  const byVersion = Map.groupBy(replicas, (it) => it.version);
  const versions = [...byVersion.keys()].sort((a, b) => (b === fleet.version) - (a === fleet.version));
  return card(
    "replicas",
    "Replicas",
    rollout && [badge(rollout.phase), `for ${duration(now - rollout.since)}`],
    note(rollout ? progress(fleet) : noRollout(fleet)),
    versions.map((name) => version(name, byVersion.get(name), fleet)),
    legend({ ...fleet.states, ...(spot > 0 && !unlisted && { on_spot: spot }) }),
    replicas.length > 0 &&
      note(
        "A box shows a replica's ordinal and its state.",
        replicas.some((it) => it.ordinal == null) && " A replica with a dash has no place yet, and so no ordinal.",
        unlisted > 0 && ` ${figure(unlisted)} more are not drawn.`,
      ),
  );
}

export function replicaList({ replicas }, now) {
  const columns = [
    ["Replica", (it) => it.replica, "name"],
    ["State", (it) => [badge(it.state), it.leaving && h("span.tag", `leaving: ${it.leaving}`)]],
    replicas.some((it) => it.platform_name) && ["On the platform", (it) => it.platform_name, "name.labelled"],
    ["Ordinal", (it) => figure(it.ordinal), "number.labelled"],
    ["Version", (it) => it.version, "name.labelled"],
    ["For", (it) => duration(now - it.since), "short.labelled"],
  ];
  const summary = h("summary", h("h2", "Replicas by name"));
  const rows = table("Replicas by name", columns.filter(Boolean), replicas);
  return replicas.length > 0 && h("details.card", { id: "names" }, summary, rows);
}

export function failuresCard({ failures }, now) {
  const columns = [
    ["When", (it) => ago(it.ts, now), "short"],
    ["Replica", (it) => it.replica, "name"],
    ["Version", (it) => it.version, "name.labelled"],
    ["Cause", (it) => [h("span.tag", it.cause), it.message], "text"],
  ];
  const rows = failures.toReversed();
  return rows.length > 0 && card("failures", "Replica failures", null, table("Replica failures", columns, rows));
}

function version(name, replicas, fleet) {
  const current = name === fleet.version;
  const cell = (it) =>
    h("li", { "data-state": it.state, title: it.replica }, h("b", it.ordinal ?? "–"), words(it.state));
  return h(
    "section.version",
    { class: current ? "current" : "outdated", "data-key": name },
    h("h3", name, h("span.aside", current ? " is in force" : " is outdated (dashed)")),
    h("ol.ordinals", replicas.map(cell)),
  );
}

function progress({ rollout }) {
  return [
    `${figure(rollout.updated)} updated, ${figure(rollout.ready)} of them ready; ${figure(rollout.outdated)} outdated`,
    rollout.held > 0 && `; ${figure(rollout.held)} held by the partition`,
    rollout.failures > 0 && `; ${counted(rollout.failures, "failure")}`,
    ".",
  ];
}

function noRollout({ version, last_good, replicas }) {
  if (replicas.length === 0) return `No replica runs. The version in force is ${version}.`;
  return version === last_good ? `The rollout of ${version} has ended.` : `No replica of ${version} has served yet.`;
}
