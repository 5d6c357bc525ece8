// Draws on one lane's canvas, in the page's colours.

const PALE = 0.2;
const INSET = 3;
const TONES = { display: "excused", allowed: "excused", bystander: "dim", system: "unknown" };

class Painter {
  constructor(canvas, view) {
    Object.assign(this, { view, width: canvas.clientWidth, height: canvas.clientHeight });
    this.style = getComputedStyle(canvas);
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "11px system-ui, sans-serif";
    this.pen.textBaseline = "middle";
  }

  use(tone, alpha = 1) {
    if (tone !== this.tone) this.pen.fillStyle = this.pen.strokeStyle = this.style.getPropertyValue(`--${TONES[tone] ?? tone}`);
    this.tone = tone;
    this.pen.globalAlpha = alpha;
    return this.pen;
  }

  x(ns) {
    return ((ns - this.view.start) / this.view.length) * this.width;
  }

  /** The time in one column of pixels. */
  span(x) {
    const step = this.view.length / this.width;
    return { start: this.view.start + x * step, end: this.view.start + (x + 1) * step };
  }

  /** Left edge and width, cut to the view. */
  extent(span, least = 1) {
    const left = Math.max(this.x(span.start), -2);
    return [left, Math.max(Math.min(this.x(span.end), this.width + 2) - left, least)];
  }

  /** For each column of pixels, the sum of a column of some series as a share of its time. */
  shares(several, column) {
    const shares = new Float64Array(this.width);
    for (const series of several) {
      const [first, stop] = series.within(this.view);
      if (first >= stop) continue;
      const right = Math.min(this.width, this.x(series.reach[stop - 1]));
      for (let x = Math.max(0, Math.floor(this.x(series.start[first]))); x < right; x++) {
        shares[x] += (series.sum(column, this.span(x)) * this.width) / this.view.length;
      }
    }
    return shares;
  }

  /** The height of a share, which is never too small to see. */
  rise(share) {
    return share > 1e-9 ? Math.max(1, Math.min(share, 1) * (this.height - 2 * INSET)) : 0;
  }

  column(x, share, tone, alpha = 1) {
    if (share > 1e-9) this.use(tone, alpha).fillRect(x, this.height - INSET, 1, -this.rise(share));
  }

  /** Rectangles of left, top, width and height. */
  hatch(boxes) {
    const pen = this.use("dim", 0.8);
    pen.save();
    pen.beginPath();
    for (const box of boxes) pen.rect(...box);
    pen.clip();
    pen.beginPath();
    for (let x = 0; x < this.width + this.height; x += 6) {
      pen.moveTo(x, 0);
      pen.lineTo(x - this.height, this.height);
    }
    pen.stroke();
    pen.restore();
  }

  /** A veil pales what is drawn there already, so that the hatching shows on it. */
  hatchSpans(spans, { veils = false } = {}) {
    const extents = spans.filter((span) => shared(span, this.view) > 0).map((span) => this.extent(span));
    for (const [left, width] of veils ? extents : []) this.use("page", 0.4).fillRect(left, 0, width, this.height);
    this.hatch(extents.map(([left, width]) => [left, 0, width, this.height]));
  }

  /** In each column of pixels, from one share of the height up to another. */
  hatchShares(from, to) {
    const box = (x) => [x, this.height - INSET - this.rise(to[x]), 1, this.rise(to[x]) - this.rise(from[x])];
    this.hatch([...to.keys()].filter((x) => to[x] > from[x] + 1e-6).map(box));
  }

  /** As much of it as fits. */
  label(text, left, width, tone) {
    const pen = this.use(tone);
    pen.save();
    pen.beginPath();
    pen.rect(left, 0, width - 3, this.height);
    pen.clip();
    pen.fillText(text, Math.max(left, 0) + 3, this.height / 2 + 1);
    pen.restore();
  }
}
