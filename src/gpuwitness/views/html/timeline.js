"use strict";
// Draws each `.timeline` from the JSON inside it. Times are nanoseconds; `plot.py` makes the data.

const ROW = 30; // --row in page.css
const HEAD_ROWS = 2; // the axis, and the marks
const NARROWEST_NS = 1000;
const TONES = { job: "job", other: "other", display: "excused", allowed: "excused", bystander: "dim" };

function duration(ns) {
  const units = [["ns", 1], ["µs", 1e3], ["ms", 1e6]];
  const [unit, size] = units.find(([, each]) => ns / each < 999.5) ?? ["s", 1e9];
  return `${Number((ns / size).toPrecision(3))} ${unit}`;
}

function moment(ns, precisionNs = 1000) {
  return `${(ns / 1e9).toFixed(Math.max(0, 9 - Math.floor(Math.log10(precisionNs))))} s`;
}

function unpack(lane) {
  const visit = lane.intrudes;
  let start = 0;
  return lane.steps.map((step, n) => {
    start += step;
    const end = start + lane.lengths[n];
    const intrudes = Boolean(visit) && start <= visit.end && (start >= visit.start || end > visit.start);
    return { lane, start, end, held: lane.lengths[n] - lane.away[n], stays: lane.stays[n], intrudes };
  });
}

function describe({ lane, start, end, held, stays, code }) {
  const when = `from ${moment(start)} to ${moment(end)}`;
  if (!lane) return `${code ? `Gap (${code})` : "No trace"} ${when}: anyone may have run.`;
  if (lane.sampled) return `${lane.title}: busy for about ${duration(held)} ${when}, by samples.`;
  if (stays <= 1 && held === end - start) return `${lane.title}: held for ${duration(held)} at ${moment(start)}.`;
  return `${lane.title}: held for ${duration(held)} in ${stays.toLocaleString("en")} stays ${when}.`;
}

const byStart = (spans) => spans.sort((a, b) => a.start - b.start);

class Timeline {
  constructor(root) {
    const data = JSON.parse(root.querySelector("script").textContent);
    this.canvas = root.querySelector("canvas");
    this.status = root.querySelector(".status");
    this.pen = this.canvas.getContext("2d");
    this.rows = Array.from(root.querySelectorAll("[data-row]"), (_, row) =>
      byStart(data.lanes.filter((lane) => lane.row === row).flatMap(unpack)),
    );
    this.intrusions = byStart(this.rows.flat().filter((bar) => bar.intrudes));
    this.gaps = byStart(data.gaps);
    this.unseen = [...data.gaps, ...data.untraced];
    this.window = data.window;
    this.zeroUnixMs = data.zeroUnixMs;
    const last = this.rows.flat().reduce((end, bar) => Math.max(end, bar.end), data.whole.end);
    this.whole = { start: data.whole.start, end: Math.max(last, data.whole.start + NARROWEST_NS) };
    this.view = this.whole;
    this.chosen = null;
    root.querySelector(".needs-script").remove();
    for (const part of root.querySelectorAll("[hidden]")) part.hidden = false;
    this.listenToButtons(root);
    this.listenToPointer();
    new ResizeObserver(() => this.draw()).observe(this.canvas.parentElement);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  get length() {
    return this.view.end - this.view.start;
  }

  x(ns) {
    return ((ns - this.view.start) / this.length) * this.width;
  }

  /** With the date, in the form that --from takes. */
  tell(span, prefix = "") {
    const date = span && this.zeroUnixMs ? new Date(this.zeroUnixMs + span.start / 1e6).toISOString() : "";
    this.status.textContent = span ? `${prefix}${describe(span)} ${date}` : "";
  }

  listenToButtons(root) {
    const actions = {
      previous: () => this.step(this.intrusions, -1),
      next: () => this.step(this.intrusions, 1),
      gap: () => this.step(this.gaps, 1),
      in: () => this.zoom(0.5),
      out: () => this.zoom(2),
      all: () => this.show(this.whole.start, Infinity),
      left: () => this.show(this.view.start - this.length / 4, this.length),
      right: () => this.show(this.view.start + this.length / 4, this.length),
    };
    const targets = { previous: this.intrusions, next: this.intrusions, gap: this.gaps };
    for (const button of root.querySelectorAll("[data-do]")) {
      button.onclick = actions[button.dataset.do];
      button.disabled = targets[button.dataset.do]?.length === 0;
    }
    for (const button of root.querySelectorAll("[data-row]")) {
      button.onclick = () => this.step(this.rows[button.dataset.row], 1);
    }
    const keys = {
      p: "previous", n: "next", g: "gap", 0: "all", "+": "in", "=": "in", "-": "out",
      ArrowLeft: "left", ArrowRight: "right",
    };
    root.onkeydown = (event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      actions[keys[event.key]]();
    };
  }

  listenToPointer() {
    const canvas = this.canvas;
    let grip = null;
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return; // a menu would swallow the release
      grip = { x: event.offsetX, start: this.view.start, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!grip) {
        this.tell(this.under(event) ?? this.chosen);
      } else if ((grip.moved ||= Math.abs(event.offsetX - grip.x) > 3)) {
        this.show(grip.start - ((event.offsetX - grip.x) / this.width) * this.length, this.length);
      }
    };
    canvas.onpointerup = (event) => {
      const span = grip && !grip.moved && this.under(event);
      if (span) this.choose(span);
      grip = null;
    };
    canvas.onpointercancel = () => (grip = null);
    const wheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(2 ** Math.max(-1, Math.min(1, event.deltaY / 100)), event.offsetX / this.width);
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
  }

  /** The nearest bar in the pointer's row, or else the gap that it is in. */
  under({ offsetX, offsetY }) {
    const row = Math.floor(offsetY / ROW) - HEAD_ROWS;
    const distance = (span) => Math.max(this.x(span.start) - offsetX, offsetX - this.x(span.end), 0);
    const nearest = (spans) =>
      spans.filter((span) => distance(span) < 6).sort((a, b) => distance(a) - distance(b))[0];
    return nearest(row < 0 ? this.intrusions : (this.rows[row] ?? [])) ?? nearest(this.unseen);
  }

  /** Goes on from the chosen one if it is in sight, and else from the edge of the view. */
  step(spans, direction) {
    if (!spans.length) return;
    let n = this.chosen && this.isVisible(this.chosen) ? spans.indexOf(this.chosen) : -1;
    if (n >= 0) n += direction;
    else if (this.chosen && !spans.includes(this.chosen)) n = direction > 0 ? 0 : -1;
    else if (direction > 0) n = Math.max(0, spans.findIndex((span) => span.end >= this.view.start));
    else n = spans.findLastIndex((span) => span.start <= this.view.end);
    n = (n + spans.length) % spans.length;
    this.choose(spans[n], `${(n + 1).toLocaleString("en")} of ${spans.length.toLocaleString("en")}. `);
  }

  choose(span, prefix = "") {
    this.chosen = span;
    this.tell(span, prefix);
    const length = Math.max(8 * (span.end - span.start), 400e3); // wide enough to show whom it cut off
    this.show((span.start + span.end - length) / 2, length);
  }

  zoom(factor, pivot = 0.5) {
    const length = Math.max(this.length * factor, NARROWEST_NS);
    this.show(this.view.start + (this.length - length) * pivot, length);
  }

  show(start, length) {
    length = Math.min(length, this.whole.end - this.whole.start);
    start = Math.max(this.whole.start, Math.min(start, this.whole.end - length));
    this.view = { start, end: start + length };
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  isVisible(span) {
    return span.end >= this.view.start && span.start <= this.view.end;
  }

  /** Left edge and width, cut to the view. */
  extent(span) {
    const left = Math.max(this.x(span.start), -2);
    return [left, Math.max(Math.min(this.x(span.end), this.width + 2) - left, 1)];
  }

  draw() {
    const { canvas, pen } = this;
    const style = getComputedStyle(canvas);
    this.frame = null;
    this.tone = (name) => style.getPropertyValue(`--${name}`);
    this.height = (HEAD_ROWS + this.rows.length) * ROW;
    canvas.style.height = `${this.height}px`;
    this.width = canvas.clientWidth;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.drawWindow();
    this.drawAxis();
    this.rows.forEach((bars, row) => this.drawRow(bars, (HEAD_ROWS + row) * ROW));
    this.drawUnseen();
    this.drawIntrusions();
    this.drawChosen();
  }

  drawWindow() {
    if (!this.window || !this.isVisible(this.window)) return;
    const { pen } = this;
    const [left, width] = this.extent(this.window);
    pen.fillStyle = this.tone("panel");
    pen.fillRect(left, ROW, width, this.height);
    pen.fillStyle = this.tone("ink");
    for (let y = ROW; y < this.height; y += 6) {
      for (const x of [left, left + width - 1]) pen.fillRect(Math.round(x), y, 1, 3);
    }
  }

  drawAxis() {
    const { pen } = this;
    const least = Math.max(1, (this.length / this.width) * 120);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    pen.font = "11px system-ui, sans-serif";
    for (let n = Math.ceil(this.view.start / step); n * step < this.view.end; n++) {
      const x = Math.round(this.x(n * step));
      pen.fillStyle = this.tone("line");
      pen.fillRect(x, 8, 1, this.height);
      pen.fillStyle = this.tone("dim");
      pen.fillText(moment(n * step, step), x + 4, 19);
    }
  }

  /** A column of pixels is tinted if any bar touches it, and solid to the share that was held. */
  drawRow(bars, top) {
    const { pen, width } = this;
    const shares = new Float32Array(width);
    const touched = new Uint8Array(width);
    for (const bar of bars) {
      if (!this.isVisible(bar)) continue;
      const [left, right] = [this.x(bar.start), this.x(bar.end)];
      const density = bar.held / (bar.end - bar.start || 1);
      const first = Math.min(Math.max(0, Math.floor(left)), width - 1);
      for (let x = first; x < Math.min(width, Math.max(right, first + 1)); x++) {
        shares[x] += density * (Math.min(right, x + 1) - Math.max(left, x));
        touched[x] = 1;
      }
    }
    pen.fillStyle = this.tone(TONES[bars[0].lane.role] ?? "unknown");
    const full = ROW - 8;
    touched.forEach((isTouched, x) => {
      if (!isTouched) return;
      const isAlone = !touched[x - 1] && !touched[x + 1];
      const solid = Math.max(2, Math.min(1, shares[x]) * full);
      pen.globalAlpha = isAlone ? 0.8 : 0.25;
      pen.fillRect(x, top + 4, 1, full);
      pen.globalAlpha = 1;
      pen.fillRect(x, top + 4 + full - solid, 1, solid);
    });
  }

  drawUnseen() {
    const { pen, height } = this;
    pen.save();
    pen.beginPath();
    for (const span of this.unseen.filter((each) => this.isVisible(each))) {
      const [left, width] = this.extent(span);
      pen.rect(left, ROW, span.code ? Math.max(width, 4) : width, height);
    }
    pen.clip();
    pen.beginPath();
    for (let x = 0; x < this.width + height; x += 7) {
      pen.moveTo(x, 0);
      pen.lineTo(x - height, height);
    }
    pen.strokeStyle = this.tone("dim");
    pen.stroke();
    pen.restore();
  }

  drawIntrusions() {
    const { pen } = this;
    let drawnTo = -Infinity;
    pen.fillStyle = this.tone("other");
    for (const bar of this.intrusions) {
      const [x] = this.extent(bar);
      if (!this.isVisible(bar) || x < drawnTo) continue;
      drawnTo = x + 8;
      pen.fill(new Path2D(`M${x - 6} ${ROW + 10}h12l-6 11z`));
    }
  }

  drawChosen() {
    if (!this.chosen?.lane || !this.isVisible(this.chosen)) return;
    const [left, width] = this.extent(this.chosen);
    this.pen.strokeStyle = this.tone("ink");
    this.pen.strokeRect(left - 2, (HEAD_ROWS + this.chosen.lane.row) * ROW + 1.5, width + 4, ROW - 3);
  }
}

for (const root of document.querySelectorAll(".timeline")) new Timeline(root);
