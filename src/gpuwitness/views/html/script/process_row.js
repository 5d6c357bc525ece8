// The row of a process, or of several: pale where it held the engine, and solid as far as it worked.

class ProcessRow {
  constructor(data, plot) {
    Object.assign(this, data, { mostUnsampled: plot.mostUnsampled, unseen: plot.unseen });
    for (const member of this.members) {
      member.held = member.held.map((packed) => new Series(packed));
      member.sampled = member.sampled.map((packed) => new Series(packed));
      member.work = [...member.work.map((packed) => new Series(packed, member.held)), ...member.sampled];
    }
    [this.held, this.work] = ["held", "work"].map((name) => this.members.flatMap((member) => member[name]));
    this.isMeasured = this.members.every((member) => member.isMeasured);
    // Its own kernels tell of its work even where there is no trace.
    const missing = this.members.flatMap((member) => member.missing);
    this.unknown = this.isMeasured ? missing : [...missing, ...this.unseen];
    this.unknownTime = coverage(this.unknown);
    this.intrusions = byStart(this.members.flatMap((member) => this.intrusionsOf(member)));
  }

  barsOf(member, span) {
    const several = member.held.length ? [...member.held, ...member.sampled] : member.work;
    return several.flatMap((series) => series.bars(span)).map((bar) => Object.assign(bar, { member, row: this }));
  }

  intrusionsOf(member) {
    const visit = member.intrudes;
    return visit ? this.barsOf(member, visit).filter((bar) => bar.start >= visit.start || bar.end > visit.start) : [];
  }

  bars(span) {
    return byStart(this.members.flatMap((member) => this.barsOf(member, span)));
  }

  /** What a click on its name goes through. */
  stops() {
    return this.intrusions.length ? this.intrusions : this.bars();
  }

  draw(painter) {
    const held = painter.shares(this.held, "amount");
    const [sure, unknown] = ["sure", "unknown"].map((name) => painter.shares(this.work, name));
    const intrudes = new Uint8Array(painter.width);
    for (const { intrudes: visit } of this.members) {
      if (visit) intrudes.fill(1, Math.max(0, Math.floor(painter.x(visit.start))), Math.max(0, Math.floor(painter.x(visit.end)) + 1));
    }
    held.forEach((share, x) => {
      const tone = this.tone === "other" && !intrudes[x] ? "dim" : this.tone;
      const isAlone = share > 0 && [-4, -3, 3, 4].every((by) => !(held[x + by] > 0));
      painter.column(x, isAlone ? 1 : share, tone, isAlone ? 0.7 : PALE);
      painter.column(x, sure[x], tone);
    });
    painter.hatchShares(sure, sure.map((share, x) => share + unknown[x]));
    painter.hatchSpans(this.unknown, { veils: true });
  }

  /** A kernel's time includes the cost of being preempted, and without a trace the preemption itself. */
  includesSwitching(span) {
    const isUnseen = this.unseen.some((each) => shared(each, span) > 0);
    return this.members.some((member) => member.isMeasured && (member.wasPreempted || isUnseen));
  }

  busy(work, span) {
    const [busy, low, high, unknown] = ["amount", "low", "high", "unknown"].map((name) => sum(work, name, span));
    const share = percent(busy / (span.end - span.start));
    if (this.unknownTime.sum("amount", span) > 0) return busy ? `busy about ${duration(busy)} where seen` : "busy unknown";
    if (unknown > this.mostUnsampled * high) return `busy unknown, ${duration(low)} to ${duration(high)}`;
    if (high - low <= 0.1 * busy) return `busy ${this.includesSwitching(span) ? "up to " : ""}${duration(busy)}, ${share}`;
    if (busy < 1) return `busy up to ${duration(high)}`;
    return `busy ${duration(busy)} (${duration(low)} to ${duration(high)})`;
  }

  figure(view) {
    if (!this.held.length) return this.busy(this.work, view);
    const held = sum(this.held, "amount", view);
    const stays = Math.max(total(this.held, (series) => series.count(view)), Math.sign(held));
    const bound = this.held.some((series) => series.cell) ? "about " : this.unseen.some((span) => shared(span, view) > 0) ? "at least " : "";
    return `${this.busy(this.work, view)},\nheld ${bound}${duration(held)} in ${plural(stays, "stay")}`;
  }

  describe(bar) {
    const { member, series, n } = bar;
    const [amount, stays] = [duration(series.values.amount(n)), series.values.count(n)];
    if (member.sampled.includes(series)) return `${member.title}: busy for about ${amount} ${when(bar)}, by samples.`;
    if (!member.held.includes(series)) return `${member.title}: busy for ${amount} ${when(bar)}.`;
    const held = `held for ${amount}${stays > 1 ? ` in ${whole(stays)} stays` : ""} ${when(bar)}`;
    return `${member.title}: ${held}; ${this.busy(member.work, bar)}.`;
  }
}
