// Rows of the whole GPU's load, clock and power. Between their bars the quantity is unknown.

class ReadingRow {
  constructor(data) {
    Object.assign(this, data);
    this.series = data.series.map((packed) => new Series(packed));
    this.peak = data.series.flatMap((packed) => packed.mean ?? []).reduce((a, b) => Math.max(a, b), 1);
  }

  bars(span) {
    return byStart(this.series.flatMap((series) => series.bars(span)));
  }

  draw(painter) {
    const [known, integral, throttled] = ["amount", "integral", "throttled"].map((name) => painter.shares(this.series, name));
    known.forEach((share, x) => {
      const height = share > 0 ? integral[x] / share / this.peak : 0;
      painter.column(x, height, "dim", this.alpha);
      painter.column(x, share > 0 ? (height * throttled[x]) / share : 0, "wait");
    });
    painter.hatch([...known.keys()].filter((x) => known[x] < 0.9).map((x) => [x, 0, 1, painter.height]));
  }

  figure(span) {
    const [known, length] = [sum(this.series, "amount", span), span.end - span.start];
    if (known < 0.5) return "unknown";
    const lines = [this.words(sum(this.series, "integral", span) / known, known)];
    const throttled = sum(this.series, "throttled", span);
    if (throttled >= 1) lines.push(`throttled for ${duration(throttled)}`);
    if (known < 0.999 * length) lines.push(`unknown for ${duration(length - known)}`);
    return lines.join(",\n");
  }

  describe(bar) {
    return `${this.title}: ${this.figure(bar)} ${when(bar)}.`;
  }
}

class LoadRow extends ReadingRow {
  peak = 100;
  alpha = 1;
  words = (mean) => `${percent(mean / 100)} busy, by samples`;
}

class ClockRow extends ReadingRow {
  alpha = 0.45;
  words = (mean) => `${whole(mean)} MHz on average`;
}

class PowerRow extends ReadingRow {
  alpha = 0.45;
  words = (mean, ns) => `${whole(mean)} W, about ${Number(((mean * ns) / 1e9).toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 })} J`;
}
