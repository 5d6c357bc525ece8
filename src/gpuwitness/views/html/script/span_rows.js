// Rows of single spans. Every row can `draw` itself, give its `figure` for the view, list its `bars`, and `describe` one.

class SpanRow {
  constructor(data) {
    Object.assign(this, data);
  }

  bars(span) {
    return span ? this.spans.filter((each) => touches(each, span)) : this.spans;
  }
}

class GapRow extends SpanRow {
  draw(painter) {
    painter.hatchSpans(this.spans);
    for (const gap of this.bars(painter.view)) {
      const [left, width] = painter.extent(gap, 2);
      painter.use("dim").strokeRect(left, INSET - 1.5, width, painter.height - 2 * INSET + 3);
    }
  }

  figure(view) {
    const gaps = this.bars(view);
    return `${gaps.some((gap) => gap.count > 1) ? "up to " : ""}${duration(coverage(gaps).sum("amount", view))}`;
  }

  describe(gap) {
    const what = !this.code ? "No trace" : gap.count > 1 ? `${whole(gap.count)} gaps (${this.code}), joined,` : `Gap (${this.code})`;
    return `${what} ${when(gap)}${this.hides ? ": anyone may have run" : ""}.`;
  }
}

class DelayRow extends SpanRow {
  draw(painter) {
    for (const delay of this.bars(painter.view)) {
      const [left, width] = painter.extent(delay);
      painter.use("wait").fillRect(left, INSET, width, painter.height - 2 * INSET);
    }
  }

  figure(view) {
    return plural(this.bars(view).length, "delay");
  }

  describe(delay) {
    return `${delay.text}: ${duration(delay.end - delay.start)} ${when(delay)}.`;
  }
}

class IntrusionRow extends SpanRow {
  /** After the processes' rows are made. */
  gather(rows) {
    this.spans = byStart(rows.flatMap((row) => row.intrusions ?? []));
  }

  draw(painter) {
    let drawnTo = -Infinity;
    for (const bar of this.bars(painter.view)) {
      const [x] = painter.extent(bar);
      if (x < drawnTo) continue;
      drawnTo = x + 8;
      painter.use("other").fill(new Path2D(`M${x - 6} 5h12l-6 11z`));
    }
  }

  figure(view) {
    const bars = this.bars(view);
    const part = (bar) => shared(bar, view) / (bar.end - bar.start || 1);
    const count = total(bars, (bar) => Math.max(1, bar.series.values.count(bar.n) * part(bar)));
    return count ? `${bars.some((bar) => bar.series.cell) ? "about " : ""}${whole(count)}` : "none seen";
  }

  describe(bar) {
    return bar.row.describe(bar);
  }
}
