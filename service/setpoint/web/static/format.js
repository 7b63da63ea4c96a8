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

export const figure = (value) => (value == null ? UNKNOWN : figures.format(value));
export const money = (value) => (value == null ? UNKNOWN : prices.format(value));
export const words = (name) => name.replaceAll("_", " ");
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
export const ago = (then, now) => `${duration(now - then)} ago`;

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
