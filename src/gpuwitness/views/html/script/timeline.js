// Puts one `.timeline` together from the JSON inside it, which `plot.py` makes.

const ROWS = {
  intrusions: IntrusionRow, gaps: GapRow, delays: DelayRow, process: ProcessRow, named: NamedRow,
  load: LoadRow, clock: ClockRow, power: PowerRow,
};
const KEYS = {
  p: "previous", n: "next", g: "gap", w: "window", 0: "all",
  "+": "in", "=": "in", "-": "out", ArrowLeft: "left", ArrowRight: "right",
};

class Timeline {
  constructor(root) {
    const plot = JSON.parse(root.querySelector("script").textContent);
    Object.assign(this, { root, number: root.dataset.number, window: plot.window, zeroUnixMs: plot.zeroUnixMs });
    [this.axis, ...this.lanes] = root.querySelectorAll(".lane");
    [this.status, this.form] = [root.querySelector(".status"), root.querySelector("form")];
    this.rows = [];
    for (const data of plot.rows) {
      this.rows.push(new ROWS[data.kind](data, plot, this.rows.findLast((row) => row.kind === "process")));
    }
    this.rows.find((row) => row.kind === "intrusions")?.gather(this.rows);
    this.view = new View(plot.whole, () => this.changed());
    root.querySelector(".needs-script").remove();
    for (const part of root.querySelectorAll("[hidden]")) part.hidden = false;
    this.listenToControls();
    this.listenToLanes();
    this.fillForm();
    new ResizeObserver(() => this.redraw()).observe(this.axis);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  listenToControls() {
    const { root, view } = this;
    const stops = (kind) =>
      byStart(this.rows.filter((row) => row.kind === kind).flatMap((row) => row.bars().map((bar) => ({ row, ...bar }))));
    const [intrusions, gaps] = [this.rows.find((row) => row.kind === "intrusions")?.spans ?? [], stops("gaps")];
    const actions = {
      previous: () => this.step(intrusions, -1),
      next: () => this.step(intrusions, 1),
      gap: () => this.step(gaps, 1),
      in: () => view.zoom(0.5),
      out: () => view.zoom(2),
      all: () => view.show(view.whole.start, Infinity),
      window: () => this.window && view.show(this.window.start, this.window.end - this.window.start),
      left: () => view.show(view.start - view.length / 4, view.length),
      right: () => view.show(view.start + view.length / 4, view.length),
    };
    for (const button of root.querySelectorAll("[data-do]")) {
      button.onclick = actions[button.dataset.do];
      button.disabled = { previous: intrusions, next: intrusions, gap: gaps }[button.dataset.do]?.length === 0;
    }
    root.onkeydown = (event) => {
      if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
      event.preventDefault();
      actions[KEYS[event.key]]();
    };
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.showTyped();
    };
  }

  listenToLanes() {
    const pointers = new Map();
    const nothing = () => {};
    listenToPointer(this.axis.querySelector("canvas"), this.view, { selects: true, point: nothing, click: nothing }, pointers);
    this.rows.forEach((row, n) => {
      const nearest = (span) => {
        const middle = (span.start + span.end) / 2;
        const distance = (bar) => Math.max(bar.start - middle, middle - bar.end, 0);
        const bar = row.bars(span).reduce((best, each) => (best && distance(best) <= distance(each) ? best : each), null);
        return bar && { row, ...bar };
      };
      const point = (span) => this.tell(nearest(span) ?? this.view.marked);
      const click = (span) => nearest(span) && this.choose(nearest(span));
      listenToPointer(this.lanes[n].querySelector("canvas"), this.view, { point, click }, pointers);
      let stops;
      this.lanes[n].querySelector("button").onclick = () =>
        this.step((stops ??= (row.stops?.() ?? row.bars()).map((bar) => ({ row, ...bar }))), 1);
    });
  }

  showTyped() {
    const { view } = this;
    const [start, end] = [...this.form.querySelectorAll("input")].map((input) => parseTime(input.value));
    if (start < end && shared({ start, end }, view.whole) > 0) {
      const from = Math.max(start, view.whole.start);
      view.show(from, Math.min(end, view.whole.end) - from);
      return this.tell(view.marked);
    }
    for (const input of this.form.querySelectorAll("input")) input.setAttribute("aria-invalid", "true");
    this.status.textContent = `Type two times such as 1.5s or 250ms, the earlier first. The timeline reaches ${when(view.whole)}.`;
  }

  fillForm() {
    this.form.querySelectorAll("input").forEach((input, n) => {
      input.value = `${seconds(n ? this.view.end : this.view.start, this.view.length / 1000)}s`;
      input.removeAttribute("aria-invalid");
    });
  }

  /** With the date, in the form that --from takes. */
  tell(bar, prefix = "") {
    if (!bar) return void (this.status.textContent = "");
    const date = this.zeroUnixMs ? (new Date(this.zeroUnixMs + bar.start / 1e6).toJSON() ?? "") : "";
    const what = bar.row?.describe(bar) ?? `Marked: ${duration(bar.end - bar.start)} ${when(bar)}.`;
    this.status.textContent = `${prefix}${what} ${date}`;
  }

  step(bars, direction) {
    if (!bars.length) return;
    const n = this.view.next(bars, direction);
    this.choose(bars[n], `${whole(n + 1)} of ${whole(bars.length)}. `);
  }

  choose(bar, prefix) {
    this.tell(bar, prefix);
    this.view.mark(bar);
  }

  /** From the address. A mark gets the words of the gap, delay or intrusion that it is. */
  restore(range, mark) {
    const { view } = this;
    const isSame = (bar) => bar.start === mark.start && bar.end === mark.end;
    const row = mark && this.rows.findLast((each) => each.spans?.some(isSame));
    view.marked = row ? { row, ...row.spans.find(isSame) } : mark;
    this.tell(view.marked);
    if (mark && !range) view.mark(view.marked);
    else view.show((range ?? view.whole).start, range ? range.end - range.start : Infinity);
  }

  reveal() {
    this.root.scrollIntoView();
    this.root.focus({ preventScroll: true });
  }

  changed() {
    this.fillForm();
    this.redraw();
    address.writeSoon();
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  /** The figures come first, since they can change a lane's height. */
  draw() {
    const range = this.view.selection ?? this.view;
    this.frame = null;
    this.axis.querySelector(".figure").textContent = `In these ${duration(range.end - range.start)}`;
    this.rows.forEach((row, n) => (this.lanes[n].querySelector(".figure").textContent = row.figure(range)));
    [this.axis, ...this.lanes].forEach((lane, n) => {
      const painter = new Painter(lane.querySelector("canvas"), this.view);
      drawGrid(painter);
      if (n) this.rows[n - 1].draw(painter);
      else drawAxis(painter);
      drawOverlays(painter, n ? this.window : null);
    });
  }
}

const address = new Address(Array.from(document.querySelectorAll(".timeline"), (root) => new Timeline(root)));
address.read(location.hash, false);
