// A lane's bars as `series.py` packs them, and their sums over any stretch of time.

const total = (things, of) => things.reduce((sum, each) => sum + of(each), 0);
const byStart = (spans) => spans.sort((a, b) => a.start - b.start);
const touches = (a, b) => a.end >= b.start && a.start <= b.end;
const shared = (a, b) => Math.max(0, Math.min(a.end, b.end) - Math.max(a.start, b.start));

/** How many of some sorted values are less than this one. */
function rank(values, value) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The sum of a column over several series, within a span. */
const sum = (several, column, span) => total(several, (each) => each.sum(column, span));

/** A bar's `amount` is its time held, at work, covered or known. */
class Series {
  /** Work lies in the stays of `held`, if that is given. */
  constructor(packed, held = []) {
    const zeros = new Uint8Array(packed.size);
    const { steps = zeros, lengths = zeros, away = zeros, more = zeros, name = zeros } = packed;
    const { below = zeros, above = zeros, unknown = zeros, mean = zeros, throttled = zeros } = packed;
    Object.assign(this, { size: packed.size, cell: packed.cell, held, sums: {} });
    [this.start, this.end, this.reach] = [0, 1, 2].map(() => new Float64Array(packed.size));
    for (let n = 0, start = 0, reach = -Infinity; n < packed.size; n++) {
      this.start[n] = start += steps[n];
      this.end[n] = start + lengths[n];
      this.reach[n] = reach = Math.max(reach, this.end[n]);
    }
    const amount = (n) => lengths[n] - away[n];
    this.values = {
      amount,
      count: (n) => more[n] + 1,
      name: (n) => name[n],
      low: (n) => amount(n) - below[n],
      high: (n) => amount(n) + above[n],
      unknown: (n) => unknown[n],
      sure: (n) => Math.max(0, amount(n) + Math.min(0, above[n] - unknown[n])),
      mean: (n) => mean[n],
      integral: (n) => mean[n] * amount(n),
      throttled: (n) => throttled[n],
    };
  }

  /** The first bar that touches the span, and the one after the last. */
  within({ start, end }) {
    return [rank(this.reach, start), rank(this.start, Math.floor(end) + 1)];
  }

  bars(span = { start: -Infinity, end: Infinity }) {
    const [first, stop] = this.within(span);
    const bars = [];
    for (let n = first; n < stop; n++) {
      if (this.end[n] >= span.start) bars.push({ start: this.start[n], end: this.end[n], series: this, n });
    }
    return bars;
  }

  /** Over the first `count` bars. */
  before(column, count) {
    if (!this.sums[column]) {
      const sums = (this.sums[column] = new Float64Array(this.size + 1));
      const value = this.values[column];
      for (let n = 0; n < this.size; n++) sums[n + 1] = sums[n] + value(n);
    }
    return this.sums[column][count];
  }

  /** The time in which a bar's amount can lie: all of it, and the part in the span. */
  room(n, span) {
    const bar = { start: Math.max(this.start[n], this.reach[n - 1] ?? -Infinity), end: this.reach[n] };
    const part = { start: clamp(span.start, bar.start, bar.end), end: clamp(span.end, bar.start, bar.end) };
    const held = sum(this.held, "amount", bar);
    const liesInStays = held > 0 && held >= 0.9 * this.values.amount(n);
    return liesInStays ? [held, sum(this.held, "amount", part)] : [bar.end - bar.start, part.end - part.start];
  }

  /** A bar that an edge cuts counts in proportion. For the bounds, its work may have been on either side. */
  sum(column, span) {
    const [first, stop] = this.within(span);
    if (first >= stop) return 0;
    const last = Math.min(rank(this.reach, span.end), stop - 1);
    const cut = (n) => {
      const value = this.values[column](n);
      const [all, inside] = value ? this.room(n, span) : [0, 0];
      if (inside === all) return value;
      if (column === "low") return Math.max(0, Math.min(value, all) - (all - inside));
      return column === "high" ? Math.min(value, inside) : (value * inside) / all;
    };
    return last <= first ? cut(first) : cut(first) + this.before(column, last) - this.before(column, first + 1) + cut(last);
  }

  /** Of all the bars that touch the span. */
  count(span) {
    const [first, stop] = this.within(span);
    return this.cell ? Math.ceil(this.sum("count", span)) : this.before("count", stop) - this.before("count", first);
  }
}

/** Spans that may overlap, as a series whose amount is the time that they cover. */
function coverage(spans) {
  const [steps, lengths] = [[], []];
  let [start, reach] = [0, -Infinity];
  for (const span of byStart([...spans])) {
    if (span.end < reach) continue;
    const from = Math.max(span.start, reach);
    steps.push(from - start);
    lengths.push(span.end - from);
    [start, reach] = [from, span.end];
  }
  return new Series({ size: steps.length, steps, lengths });
}
