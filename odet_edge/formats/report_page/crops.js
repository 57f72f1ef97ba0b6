// A picture of each object with its box and length, made a page at a time as the list is scrolled.

const CROPS_PER_PAGE = 60;

class CropList {
  objects = [];

  constructor(list, onSelect) {
    Object.assign(this, { list, onSelect });
    list.onscroll = () => this.fill();
  }

  showScene(picture, sheets) {
    Object.assign(this, { picture, sheets });
  }

  showObjects(objects) {
    this.objects = objects;
    this.list.replaceChildren();
    this.fill();
  }

  fill() {
    const { list } = this;
    const isNearEnd = () => list.scrollHeight - list.scrollTop - list.clientHeight < 400;
    if (isNearEnd()) {
      const start = list.childElementCount;
      const page = this.objects.slice(start, start + CROPS_PER_PAGE);
      list.append(...page.map((object) => this.button(object)));
    }
  }

  button(object) {
    const score = element("small", {}, ` ${valueOf(object, "score").toFixed(2)}`);
    const title = `${valueOf(object, "class")}, ${lengthText(object)}`;
    const onclick = () => this.onSelect(object);
    return element("button", { title, onclick }, this.canvas(object), lengthText(object), score);
  }

  canvas(object) {
    const { size, columns, rows, margin } = crop;
    const side = Math.round(size * Math.min(devicePixelRatio, 2));
    const canvas = element("canvas", { width: side, height: side });
    const context = canvas.getContext("2d");
    const sheet = this.sheets[Math.floor(object.row / (columns * rows))];
    if (sheet) {
      const slot = object.row % (columns * rows);
      const left = (slot % columns) * size;
      const top = Math.floor(slot / columns) * size;
      context.drawImage(sheet, left, top, size, size, 0, 0, side, side);
    }
    const { x, y, radius } = circleAround(object);
    const reach = Math.max(1, margin * radius);
    context.scale(side / (2 * reach), side / (2 * reach));
    context.translate(reach - x, reach - y);
    if (!sheet && this.picture) {
      context.drawImage(this.picture, 0, 0, object.scene.width, object.scene.height);
    }
    traceBox(context, object);
    context.strokeStyle = classes[object.label].colour;
    context.lineWidth = (3 * reach) / size;
    context.stroke();
    return canvas;
  }
}
