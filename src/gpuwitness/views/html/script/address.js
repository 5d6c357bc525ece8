// Keeps each timeline's view in the address, in seconds: #view0=1.5,2&mark0=1.7,1.8. A link has only a mark.

const QUIET_MS = 150; // browsers limit how often the address may change

class Address {
  constructor(timelines) {
    this.timelines = timelines;
    addEventListener("hashchange", (event) => this.read(new URL(event.newURL).hash, true));
    addEventListener("click", (event) => event.target.closest?.("a") && this.write(), true);
  }

  read(hash, isNavigation) {
    clearTimeout(this.timer);
    const parameters = new URLSearchParams(hash.slice(1));
    const span = (name) => {
      const [start, end] = (parameters.get(name) ?? "").split(",").map(parseTime);
      return start <= end ? { start, end } : null;
    };
    const linked = this.timelines.find(({ number }) => span(`mark${number}`) && !span(`view${number}`));
    for (const timeline of linked ? [linked] : this.timelines) {
      timeline.restore(span(`view${timeline.number}`), span(`mark${timeline.number}`));
    }
    const target = linked ?? (!isNavigation && this.timelines.find(({ view }) => !view.isWhole));
    if (target) target.reveal();
  }

  writeSoon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.write(), QUIET_MS);
  }

  write() {
    const text = ({ start, end }) => [start, end].map((ns) => seconds(ns).replace(/\.?0+$/, "")).join(",");
    const parts = this.timelines.flatMap(({ number, view }) => [
      ...(view.marked || !view.isWhole ? [`view${number}=${text(view)}`] : []),
      ...(view.marked ? [`mark${number}=${text(view.marked)}`] : []),
    ]);
    if (parts.join("&") !== location.hash.slice(1)) history.replaceState(null, "", `#${parts.join("&")}`);
  }
}
