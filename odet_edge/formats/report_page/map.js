// The scene with its boxes, to pan and zoom.

const SMALLEST_BOX = 6; // screen px: a smaller object is drawn as a dot of this size
const LONGEST_SCALE_BAR = 140; // screen px

class SceneMap {
  view = { x: 0, y: 0, zoom: 1 }; // the scene pixel in the middle, and screen px per scene px
  objects = [];
  selected = null;
  pointers = new Map();
  isDrawPending = false;

  constructor(canvas) {
    this.canvas = canvas;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, event);
    };
    canvas.onpointermove = (event) => this.drag(event);
    canvas.onlostpointercapture = (event) => this.pointers.delete(event.pointerId);
    canvas.onwheel = (event) => {
      event.preventDefault();
      const dx = event.offsetX - canvas.clientWidth / 2;
      const dy = event.offsetY - canvas.clientHeight / 2;
      this.zoomBy(Math.exp(-event.deltaY / 400), dx, dy);
    };
    new ResizeObserver(() => this.lookAt({})).observe(canvas);
  }

  showScene(scene, picture) {
    Object.assign(this, { scene, picture, selected: null });
    this.fit();
  }

  showObjects(objects) {
    this.objects = objects;
    this.lookAt({});
  }

  select(object) {
    this.selected = object;
    const { x, y, radius } = circleAround(object);
    this.lookAt({ x, y, zoom: Math.min(this.canvas.clientHeight / (12 * radius), 8) });
  }

  fit() {
    const { width, height } = this.scene;
    const zoom = Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
    this.lookAt({ x: width / 2, y: height / 2, zoom });
  }

  // The scene stays still under the point that is (dx, dy) from the middle of the screen.
  zoomBy(factor, dx = 0, dy = 0) {
    const least = 100 / Math.max(this.scene.width, this.scene.height);
    const zoom = Math.min(Math.max(this.view.zoom * factor, least), 40);
    const shift = 1 / this.view.zoom - 1 / zoom;
    this.lookAt({ x: this.view.x + dx * shift, y: this.view.y + dy * shift, zoom });
  }

  // One finger pans, and two also pinch.
  drag(event) {
    const before = this.pointers.get(event.pointerId);
    if (!before) return;
    this.pointers.set(event.pointerId, event);
    const step = 1 / (this.view.zoom * this.pointers.size);
    this.lookAt({
      x: this.view.x - (event.clientX - before.clientX) * step,
      y: this.view.y - (event.clientY - before.clientY) * step,
    });
    const other = [...this.pointers.values()].find((each) => each !== event);
    const gap = (each) => Math.hypot(each.clientX - other.clientX, each.clientY - other.clientY);
    if (other && gap(before) > 0) this.zoomBy(gap(event) / gap(before));
  }

  lookAt(change) {
    Object.assign(this.view, change);
    if (!this.isDrawPending) requestAnimationFrame(() => this.draw());
    this.isDrawPending = true;
  }

  draw() {
    this.isDrawPending = false;
    const { canvas, view, scene } = this;
    if (!scene) return;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const context = canvas.getContext("2d");
    const scale = view.zoom * devicePixelRatio;
    context.translate(canvas.width / 2, canvas.height / 2);
    context.scale(scale, scale);
    context.translate(-view.x, -view.y);
    context.imageSmoothingQuality = "high";
    if (this.picture) context.drawImage(this.picture, 0, 0, scene.width, scene.height);
    this.drawObjects(context, Math.max(canvas.width, canvas.height) / scale / 2);
    this.drawScaleBar();
  }

  drawObjects(context, reach) {
    const { view } = this;
    const dot = SMALLEST_BOX / view.zoom;
    const dotted = new Set(); // a crowd needs only one dot in each place
    for (const object of this.objects) {
      const { x, y, radius } = circleAround(object);
      if (Math.max(Math.abs(x - view.x), Math.abs(y - view.y)) > reach + radius) continue;
      const { colour } = classes[object.label];
      if (2 * radius >= dot) {
        traceBox(context, object);
        this.stroke(context, "#0009", 3); // a dark edge, to show on pale ground
        this.stroke(context, colour, 1.5);
        continue;
      }
      const place = Math.round((2 * x) / dot) * 1e6 + Math.round((2 * y) / dot);
      if (dotted.has(place)) continue;
      dotted.add(place);
      context.beginPath();
      context.arc(x, y, dot / 2, 0, 2 * Math.PI);
      context.fillStyle = colour;
      context.fill();
      this.stroke(context, "#000", 0.75);
    }
    if (this.objects.includes(this.selected)) {
      traceBox(context, this.selected);
      this.stroke(context, "#fff", 3);
    }
  }

  stroke(context, colour, screenWidth) {
    context.strokeStyle = colour;
    context.lineWidth = screenWidth / this.view.zoom;
    context.stroke();
  }

  drawScaleBar() {
    const { metresPerUnit } = this.scene;
    const perScreenPixel = (metresPerUnit ?? 1) / this.view.zoom;
    const length = roundNumberBelow(LONGEST_SCALE_BAR * perScreenPixel);
    const inMetres = length < 1000 ? `${formatNumber(length)} m` : `${formatNumber(length / 1000)} km`;
    byId("scale-bar").textContent = metresPerUnit ? inMetres : `${formatNumber(length)} px`;
    byId("scale-bar").style.width = `${length / perScreenPixel}px`;
  }
}
