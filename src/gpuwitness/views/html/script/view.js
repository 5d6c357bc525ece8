// The range of time that one timeline shows, and the span that is marked in it.

const NARROWEST_NS = 1000;

class View {
  constructor(whole, changed) {
    this.whole = { start: whole.start, end: Math.max(whole.end, whole.start + NARROWEST_NS) };
    Object.assign(this, this.whole, { changed, marked: null, selection: null });
  }

  get length() {
    return this.end - this.start;
  }

  get isWhole() {
    return this.length >= this.whole.end - this.whole.start;
  }

  show(start, length) {
    length = Math.round(clamp(length, NARROWEST_NS, this.whole.end - this.whole.start));
    this.start = Math.round(clamp(start, this.whole.start, this.whole.end - length));
    this.end = this.start + length;
    this.changed();
  }

  /** About a share of the width, or else about the marked span if it is in sight. */
  zoom(factor, pivot = this.pivot()) {
    const length = Math.max(this.length * factor, NARROWEST_NS);
    this.show(this.start + (this.length - length) * pivot, length);
  }

  pivot() {
    if (!this.showsMarked()) return 0.5;
    const middle = (Math.max(this.marked.start, this.start) + Math.min(this.marked.end, this.end)) / 2;
    return (middle - this.start) / this.length;
  }

  showsMarked() {
    return Boolean(this.marked) && touches(this.marked, this);
  }

  mark(span) {
    this.marked = span;
    const length = Math.max(4 * (span.end - span.start), 400e3); // wide enough to show whom it cut off
    this.show((span.start + span.end - length) / 2, length);
  }

  /** The index of the next span: from the marked one if that is in sight, and else from the edge of the view. */
  next(spans, direction) {
    const { marked } = this;
    let n = direction > 0 ? spans.findIndex((s) => s.end >= this.start) : spans.findLastIndex((s) => s.start <= this.end);
    if (this.showsMarked()) {
      n = spans.includes(marked) ? spans.indexOf(marked) + direction
        : direction > 0 ? spans.findIndex((s) => s.start > marked.start) : spans.findLastIndex((s) => s.start < marked.start);
    }
    return n >= 0 && n < spans.length ? n : direction > 0 ? 0 : spans.length - 1;
  }
}
