// How a pool is divided among its deployments: who wants what, who got what, and why.

import { amountOf, amounts, counted, figure } from "./format.js";
import { badge, card, facts, gauge, link, note, table, tiles } from "./parts.js";

const SHOWN_IN_BRIEF = 6;

const given = (share) => share.granted ?? share.wanted;

export function divisionTiles({ capacity, wanted, granted, deployments, shares }) {
  const short = shares.filter((it) => given(it) < it.wanted).length;
  const atLeast = short === shares.length && deployments > short ? "at least " : "";
  const left = Object.entries(capacity).map(([name, all]) => [name, Math.max(0, all - amountOf(granted, name))]);
  return tiles(
    ["Capacity", amounts(capacity), "fixed, so nothing is launched"],
    ["Wanted", amounts(wanted), `by ${counted(deployments, "deployment")}`],
    ["Granted", amounts(granted), `${amounts(Object.fromEntries(left))} left`],
    ["Short of room", atLeast + figure(short), `of ${counted(deployments, "deployment")}`, short > 0 && "attention"],
  );
}

export function divisionCard({ deployments, shares }) {
  const columns = [
    ["Deployment", (it) => [link(it.name), it.pinned && [" ", badge("pinned")]], "name"],
    ["Priority", (it) => figure(it.priority), "number.labelled"],
    ["Weight", (it) => figure(it.weight), "number.labelled"],
    ["Minimum", (it) => figure(it.minimum), "number.labelled"],
    ["A replica needs", (it) => amounts(it.resources), "labelled"],
    ["Granted / wanted", grantGauge(shares), "labelled"],
    ["Why", (it) => it.reason, "text"],
  ];
  const rows = shares.map((it) => ({ name: it.deployment, ...it }));
  const aside = deployments > rows.length ? `${figure(rows.length)} of ${figure(deployments)}` : "in replicas";
  const body = rows.length ? table("Division", columns, rows) : note("No deployment names this pool.");
  return card("division", "Division", aside, body);
}

export function divisionInBrief({ deployments, shares }) {
  const shown = shares.slice(0, SHOWN_IN_BRIEF);
  const more = deployments > shown.length && `, for ${shown.length} of ${figure(deployments)} deployments`;
  return [
    facts(...shown.map((it) => [link(it.deployment), grantGauge(shown)(it)])),
    note("Replicas granted / wanted", more, "."),
  ];
}

function grantGauge(shares) {
  const most = Math.max(...shares.map((it) => Math.max(it.wanted, given(it))));
  return (it) => gauge(`${figure(given(it))} / ${figure(it.wanted)}`, given(it), most, it.wanted);
}
