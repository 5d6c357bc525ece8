// A row of one process's kernels, copies or ranges. Those that are wide enough are boxes with their names.

const LEAST_BOX = 4;
const LEAST_LABEL = 24;

class NamedRow {
  constructor(data, plot, process) {
    Object.assign(this, data, { process });
    this.series = new Series(data.series[0]);
  }

  bars(span) {
    return this.series.bars(span);
  }

  draw(painter) {
    const { series } = this;
    const [tone, alpha, ink] = this.noun === "range" ? ["excused", 0.35, "ink"] : [this.tone, 1, "page"];
    const covered = painter.shares([series], "amount");
    painter.hatchSpans(this.missing);
    covered.forEach((share, x) => painter.column(x, share, tone, alpha));
    const [first, stop] = series.within(painter.view);
    for (let n = first; n < stop; n++) {
      const visible = { start: Math.max(series.start[n], series.reach[n - 1] ?? -Infinity), end: series.end[n] };
      const [left, width] = painter.extent(visible);
      if (width < LEAST_BOX) continue;
      const isUnbroken = series.values.amount(n) >= 0.95 * (visible.end - visible.start);
      if (this.noun === "kernel" && isUnbroken) this.drawPreemptions(painter, visible, left, width);
      if (series.values.count(n) > 1) continue;
      painter.use("page").fillRect(Math.floor(left), INSET, 1, painter.height - 2 * INSET);
      if (width >= LEAST_LABEL) painter.label(this.names[series.values.name(n)] ?? "", left, width, ink);
    }
  }

  /** Where its process, which held the engine during the kernel, did not. */
  drawPreemptions(painter, kernel, left, width) {
    const { held, unseen } = this.process;
    if (!sum(held, "amount", kernel) || unseen.some((span) => shared(span, kernel) > 0)) return;
    for (let x = Math.max(0, Math.ceil(left)); x < Math.min(left + width - 1, painter.width); x++) {
      const span = painter.span(x);
      const share = sum(held, "amount", span) / (span.end - span.start);
      if (share > 0.99) continue;
      painter.column(x, 1, "wait");
      painter.column(x, share, this.tone);
    }
  }

  figure(view) {
    const bound = this.missing.some((span) => shared(span, view) > 0) ? "at least " : this.series.cell ? "about " : "";
    return `${bound}${plural(this.series.count(view), this.noun)}, ${duration(this.series.sum("amount", view))}`;
  }

  describe(bar) {
    const [count, covered] = [this.series.values.count(bar.n), this.series.values.amount(bar.n)];
    const name = this.names[this.series.values.name(bar.n)];
    if (count > 1) return `${plural(count, this.noun)}${name ? ` (${name})` : ""}, joined: ${duration(covered)} ${when(bar)}.`;
    return `${name ?? `A ${this.noun} whose name is left out`}: ${duration(bar.end - bar.start)} ${when(bar)}.`;
  }
}
