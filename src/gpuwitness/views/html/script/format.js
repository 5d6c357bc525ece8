// Times as people read and type them. Everywhere else in the script they are nanoseconds from the origin.

const NS_PER = { ns: 1, us: 1e3, "µs": 1e3, ms: 1e6, s: 1e9, m: 6e10, min: 6e10, h: 36e11 };

function duration(ns) {
  if (ns < 0.5) return "0 s";
  const unit = ["ns", "µs", "ms"].find((each) => ns / NS_PER[each] < 999.5) ?? "s";
  const value = ns / NS_PER[unit];
  return `${value >= 1000 ? whole(value) : Number(value.toPrecision(3))} ${unit}`;
}

function seconds(ns, precisionNs = 1) {
  return (ns / 1e9).toFixed(clamp(9 - Math.floor(Math.log10(precisionNs)), 0, 9));
}

/** NaN unless it is like 1.5, 1.5s or 250ms. */
function parseTime(text) {
  const [, number, unit] = /^(-?(?:\d+\.?\d*|\.\d+))\s*(ns|us|µs|ms|s|min|m|h)?$/.exec(text.trim()) ?? [];
  return Math.round(number * NS_PER[unit ?? "s"]);
}

const when = ({ start, end }) => `from ${seconds(start, 1000)} to ${seconds(end, 1000)} s`;
const whole = (number) => Math.round(number).toLocaleString("en");
const plural = (count, noun) => `${whole(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${Number((100 * Math.min(share, 1)).toFixed(1))}%`);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
