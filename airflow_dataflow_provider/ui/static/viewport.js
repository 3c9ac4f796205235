// Zooms, pans and turns the graph. Until the viewer does, it is kept as large as fits, and never too small to read.

const SMALLEST_READABLE = 0.75;

class Viewport {
  frame = byId("viewport");
  scale = 1;
  zoomed = false;

  constructor() {
    byId("zoom-in").onclick = () => this.zoom(this.scale * 1.25);
    byId("zoom-out").onclick = () => this.zoom(this.scale / 1.25);
    byId("fit").onclick = () => this.zoom(this.fittingScale(this.size));
    byId("turn").onclick = () => {
      this.across = !this.across;
      this.turned = true;
      this.draw(this.snapshot);
    };
    this.frame.addEventListener("wheel", (event) => this.pinch(event), { passive: false });
    this.frame.onpointermove = (event) => {
      if (event.buttons === 1 && event.pointerType === "mouse") this.frame.scrollBy(-event.movementX, -event.movementY);
    };
    new ResizeObserver(() => {
      if (!this.turned) this.across = undefined;
      if (this.snapshot) this.draw(this.snapshot);
    }).observe(this.frame, { box: "border-box" });
  }

  draw(snapshot) {
    this.snapshot = snapshot;
    if (!this.frame.offsetWidth) return;
    if (this.across === undefined) {
      const [across, down] = [true, false].map((way) => this.fittingScale(drawGraph(snapshot, way)));
      this.across = across >= down;
    }
    const isFirst = !this.size;
    this.size = drawGraph(snapshot, this.across);
    this.resize(this.zoomed ? this.scale : Math.max(SMALLEST_READABLE, this.fittingScale(this.size)));
    if (isFirst) this.centre(this.frame.querySelector(".card.failed") ?? this.frame.querySelector(".card"), "instant");
  }

  fittingScale({ width, height }) {
    return Math.min(1, (this.frame.offsetWidth - 2) / width, (this.frame.offsetHeight - 2) / height);
  }

  resize(scale) {
    this.scale = scale;
    byId("canvas").style.transform = `scale(${scale})`;
    byId("extent").style.width = `${this.size.width * scale}px`;
    byId("extent").style.height = `${this.size.height * scale}px`;
  }

  // The point (x, y) of the frame stays where it is.
  zoom(scale, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const { scrollLeft, scrollTop } = this.frame;
    const growth = Math.max(0.02, Math.min(2, scale)) / this.scale;
    this.zoomed = true;
    this.resize(this.scale * growth);
    this.frame.scrollTo((scrollLeft + x) * growth - x, (scrollTop + y) * growth - y);
  }

  pinch(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(this.scale * Math.exp(-event.deltaY / 300), event.clientX, event.clientY - this.frame.offsetTop);
  }

  // Not scrollIntoView, which would also scroll the page around this one.
  centre(node, behavior) {
    const left = (node.offsetLeft + node.offsetWidth / 2) * this.scale - this.frame.clientWidth / 2;
    const top = (node.offsetTop + node.offsetHeight / 2) * this.scale - this.frame.clientHeight / 2;
    this.frame.scrollTo({ left, top, behavior });
  }

  reveal(place) {
    if (this.scale < SMALLEST_READABLE) this.zoom(1);
    const node = byId("cards").children[place];
    this.centre(node, "smooth");
    node.animate([{ boxShadow: "0 0 0 14px #8888" }, { boxShadow: "0 0 0 0 #8880" }], 1200);
  }
}
