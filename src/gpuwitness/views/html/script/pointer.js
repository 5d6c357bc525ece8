// Mouse, pen and fingers on one canvas: dragging moves or selects, two fingers or Ctrl and the wheel zoom.

/** `point` and `click` get the span of a few pixels around the pointer. */
function listenToPointer(canvas, view, { selects, point, click }, pointers) {
  const share = (event) => (event.clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth;
  const time = (event) => view.start + share(event) * view.length;
  const around = (event) => {
    const reach = (5 * view.length) / canvas.clientWidth;
    return { start: time(event) - reach, end: time(event) + reach };
  };

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return; // a menu would swallow the release
    canvas.setPointerCapture(event.pointerId);
    const grip = { x: event.clientX, at: share(event), ns: time(event), selects: selects || event.shiftKey };
    pointers.set(event.pointerId, grip);
    if (pointers.size > 1) for (const each of pointers.values()) Object.assign(each, { moved: true, selects: false });
  };

  canvas.onpointermove = (event) => {
    const grip = pointers.get(event.pointerId);
    if (!grip) return point(around(event));
    if (!(grip.moved ||= Math.abs(event.clientX - grip.x) > 3)) return;
    grip.at = share(event);
    const other = [...pointers.values()].find((each) => each !== grip);
    if (grip.selects) {
      view.selection = { start: Math.min(grip.ns, time(event)), end: Math.max(grip.ns, time(event)) };
      return view.changed();
    }
    // Each finger keeps the time that it came down on.
    const length = other ? Math.abs(grip.ns - other.ns) / Math.max(Math.abs(grip.at - other.at), 0.01) : view.length;
    view.show(grip.ns - grip.at * length, length);
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    const [grip, { selection }] = [pointers.get(event.pointerId), view];
    pointers.delete(event.pointerId);
    view.selection = null;
    if (event.type === "pointercancel" || !grip) view.changed();
    else if (selection) view.show(selection.start, selection.end - selection.start);
    else if (!grip.moved) click(around(event));
  };

  const wheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    view.zoom(2 ** clamp(event.deltaY / 100, -1, 1), share(event));
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
}
