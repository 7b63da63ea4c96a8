// The pieces that pages share.

import { h } from "./dom.js";
import { duration, figure, words } from "./format.js";

export const link = (name) => h("a", { href: `#/${name}`, "data-key": name }, name);
export const badge = (state) => h("span.badge", { "data-state": state }, words(state));
export const note = (...text) => h("p.note", text);

export function card(id, title, aside, ...body) {
  return h("section.card", { id }, h("div.heading", h("h2", title), aside && h("span.aside", aside)), body);
}

export function tiles(...each) {
  const tile = ([label, value, detail, state]) =>
    h("div.tile", { "data-state": state }, h("dt", label), h("dd.value", value), h("dd.detail", detail));
  return h("dl.tiles", { id: "tiles" }, each.filter(Boolean).map(tile));
}

// A column is [heading, cell, classes]. A narrow screen shows no row of headings, so a `labelled` cell shows its own.
export function table(label, columns, rows) {
  const classed = (tag, classes) => (classes ? `${tag}.${classes}` : tag);
  const head = columns.map(([heading, , classes]) => h(classed("th", classes), { scope: "col" }, heading));
  const body = rows.map((row) =>
    h(
      "tr",
      { "data-key": row.name },
      columns.map(([heading, cell, classes]) => h(classed("td", classes), { "data-label": heading }, cell(row))),
    ),
  );
  return h("div.scroll", h("table", { "aria-label": label }, h("thead", h("tr", head)), h("tbody", body)));
}

// A figure, with a bar that is filled to `part` of `whole` and may have a `mark`.
export function gauge(text, part, whole, mark) {
  const share = (value) => `${Math.min(100, (100 * value) / Math.max(whole, 1e-9))}%`;
  const marker = mark != null && h("b", { style: { left: share(mark) } });
  const fill = h("i", { style: { width: share(part ?? 0) } });
  return h("span.gauge", h("span", text), h("span.meter", { "aria-hidden": "true" }, fill, marker));
}

export function stack(counts) {
  const part = ([state, count]) => h("i", { "data-state": state, style: { flexGrow: count } });
  return h("span.stack", { "aria-hidden": "true" }, Object.entries(counts).map(part));
}

export function legend(counts) {
  const entry = ([state, count]) => h("li", { "data-state": state }, `${figure(count)} ${words(state)}`);
  return h("ul.legend", Object.keys(counts).length ? Object.entries(counts).map(entry) : h("li", "none"));
}

// The answer that heads a page: why this count, what holds it up, and what it waits for.
export function answer({ name, now, headline, why, causes, waiting }) {
  const cause = (it) =>
    h(
      "li.cause",
      { "data-state": it.type === "Pinned" ? "pinned" : "attention" },
      h(
        "p",
        h("strong", it.type),
        h("span.aside", it.of !== name && [" in pool ", link(it.of), ","], ` for ${duration(now - it.since)}`),
      ),
      h("p", withCode(it.message)),
      note(withCode(it.remedy)),
    );
  const wait = (it) =>
    h(
      "li",
      h("strong", "Waiting "),
      it.what,
      it.until > now && h("span.aside", ` · up to ${duration(it.until - now)} more`),
    );
  return h(
    "section.answer",
    { id: "answer" },
    h("h1", headline),
    h("p.why", why),
    waiting.length > 0 && h("ul.waits", waiting.map(wait)),
    causes.length > 0 && h("ul.causes", causes.map(cause)),
  );
}

// Shows what stands between two backticks as code.
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export function facts(...each) {
  return h(
    "dl.facts",
    each.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}
