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
    const column = (value) => new Float64Array(packed.size).map((_, n) => value(n));
    const at = (name, n) => packed[name]?.[n] ?? 0;
    let [start, reach] = [0, -Infinity];
    Object.assign(this, { size: packed.size, cell: packed.cell, held, sums: {} });
    this.start = column((n) => (start += at("steps", n)));
    this.end = column((n) => this.start[n] + at("lengths", n));
    this.reach = column((n) => (reach = Math.max(reach, this.end[n])));
    const amount = (n) => at("lengths", n) - at("away", n);
    this.values = {
      amount,
      count: (n) => at("more", n) + 1,
      name: (n) => at("name", n),
      low: (n) => amount(n) - at("below", n),
      high: (n) => amount(n) + at("above", n),
      unknown: (n) => at("unknown", n),
      sure: (n) => Math.max(0, Math.min(amount(n), amount(n) + at("above", n) - at("unknown", n))),
      mean: (n) => at("mean", n),
      integral: (n) => at("mean", n) * amount(n),
      throttled: (n) => at("throttled", n),
    };
  }

  /** The first bar that touches the span, and the one after the last. */
  within({ start, end }) {
    return [rank(this.reach, start), rank(this.start, Math.floor(end) + 1)];
  }

  bars(span = { start: -Infinity, end: Infinity }) {
    const [first, stop] = this.within(span);
    const bar = (n) => ({ start: this.start[n], end: this.end[n], series: this, n });
    return Array.from({ length: stop - first }, (_, n) => bar(first + n)).filter((each) => touches(each, span));
  }

  /** Over the first `count` bars. */
  before(column, count) {
    if (!this.sums[column]) {
      const sums = (this.sums[column] = new Float64Array(this.size + 1));
      for (let n = 0; n < this.size; n++) sums[n + 1] = sums[n] + this.values[column](n);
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
      const [value, [all, inside]] = [this.values[column](n), this.room(n, span)];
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
