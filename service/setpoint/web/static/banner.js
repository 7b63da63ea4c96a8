// Says at the top of the window whether the page is current, and if it is not, how old it is.

import { h, patch } from "./dom.js";
import { duration } from "./format.js";
import { withCode } from "./parts.js";

const SLOW_S = 6; // A server that hangs gives no error for a long time, so this much waiting is reported by itself.

const [alert, link] = ["alert", "link"].map((id) => document.getElementById(id));

let last = { state: "loading" };
let askedAt = null;

export function reportAsking() {
  askedAt ??= Date.now();
}

// `readAt` is when the page's data was read, by the browser's clock.
export function report(state, warning, readAt) {
  [last, askedAt] = [{ state, warning, readAt }, null];
  draw();
}

const secondsSince = (then) => (Date.now() - then) / 1000;

function draw() {
  const slow = askedAt !== null && last.state !== "offline" && secondsSince(askedAt) >= SLOW_S;
  const { state, warning, readAt } = slow ? { ...last, state: "offline", warning: "No answer has come yet." } : last;
  // A screen reader announces each change to an alert, which the age would make every second.
  const age = (text) => readAt && h("span", { "aria-live": "off" }, text(duration(secondsSince(readAt))));
  link.dataset.state = document.body.dataset.link = state;
  patch(link, [state, state === "paused" && age((lasted) => ` for ${lasted}`)]);
  alert.hidden = !warning;
  patch(alert, [warning && withCode(warning), state === "offline" && age((old) => ` What is shown is ${old} old.`)]);
}

setInterval(draw, 1000);
