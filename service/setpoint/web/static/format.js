const UNKNOWN = "–";
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const figures = new Intl.NumberFormat("en", {
  maximumFractionDigits: 1,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});
const prices = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const shares = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 2, roundingMode: "floor" });

export const figure = (value) => (value == null ? UNKNOWN : figures.format(value));
export const percent = (share) => (share == null ? UNKNOWN : shares.format(share));
export const latency = (seconds) => (seconds < 1 ? `${figure(1000 * seconds)}ms` : `${figure(seconds)}s`);
export const inUnit = (value, unit) => ({ number: figure, seconds: latency, share: percent })[unit](value);
export const amountOf = (resources, name) => (Object.hasOwn(resources, name) ? resources[name] : 0);
export const amounts = (resources) =>
  Object.entries(resources)
    .map(([name, amount]) => `${figure(amount)} ${name}`)
    .join(", ") || "nothing";
export const words = (name) => name.replaceAll("_", " ");
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
export const ago = (then, now) => `${duration(now - then)} ago`;

// Two decimals, or two significant digits where that is more.
export function money(value) {
  if (value == null) return UNKNOWN;
  return value > 0 && value < 0.1 ? figure(value).padEnd(4, "0") : prices.format(value);
}

// The two largest units, as on the command line.
export function duration(seconds) {
  let left = Math.max(0, Math.round(seconds));
  const amounts = UNITS.map(([unit, size]) => {
    const amount = Math.floor(left / size);
    left -= amount * size;
    return amount ? `${amount}${unit}` : "";
  });
  const first = amounts.findIndex(Boolean);
  return first < 0 ? "0s" : amounts.slice(first, first + 2).join("");
}
