// Every object, to sort and to download.

const ROWS_PER_PAGE = 15;
const HEADINGS = new Map([
  ["scene", { title: "Scene" }],
  ["class", { title: "Class" }],
  ["zone", { title: "Zone" }],
  ["acquired", { title: "Acquired" }],
  ["score", { title: "Score", decimals: 2 }],
  ["length_m", { title: "Length (m)", decimals: 1 }],
  ["width_m", { title: "Width (m)", decimals: 1 }],
  ["azimuth_deg", { title: "Azimuth (°)", decimals: 0 }],
  ["longitude", { title: "Longitude", decimals: 5 }],
  ["latitude", { title: "Latitude", decimals: 5 }],
  ["cx", { title: "x (px)", decimals: 0 }],
  ["cy", { title: "y (px)", decimals: 0 }],
  ["w", { title: "Length (px)", decimals: 0 }],
  ["h", { title: "Width (px)", decimals: 0 }],
  ["angle", { title: "Angle (rad)", decimals: 2 }],
]);
const collator = new Intl.Collator("en", { numeric: true });

// Ascending, with no value last.
function compareValues(a, b) {
  if (a === null || b === null) return (a === null) - (b === null);
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
}

const asText = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));

// Spreadsheets run a cell that starts like a formula, unless an apostrophe leads it.
function csvCell(value) {
  if (value === null || typeof value === "number") return value ?? "";
  const text = asText(value).replace(/^(?=\s*[-=+@])/, "'");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

class ObjectTable {
  columns = ["scene", "class", ...columns];
  order = { column: "score", isDescending: true };
  page = 0;

  constructor(table, onSelect) {
    Object.assign(this, { table, onSelect });
    byId("previous").onclick = () => this.turnTo(this.page - 1);
    byId("next").onclick = () => this.turnTo(this.page + 1);
    byId("download").onclick = () => this.download();
  }

  showObjects(objects) {
    const { column, isDescending } = this.order;
    const keyed = objects.map((object) => [valueOf(object, column), object]);
    const isReversed = (a, b) => isDescending && a !== null && b !== null;
    keyed.sort(([a], [b]) => (isReversed(a, b) ? compareValues(b, a) : compareValues(a, b)));
    this.objects = keyed.map(([, object]) => object);
    this.turnTo(0);
  }

  sortBy(column) {
    this.order = { column, isDescending: column === this.order.column && !this.order.isDescending };
    this.showObjects(this.objects);
  }

  turnTo(page) {
    this.page = page;
    const start = page * ROWS_PER_PAGE;
    const end = Math.min(start + ROWS_PER_PAGE, this.objects.length);
    this.table.replaceChildren(
      element("thead", {}, element("tr", {}, ...this.columns.map((column) => this.heading(column)))),
      element("tbody", {}, ...this.objects.slice(start, end).map((object) => this.row(object))),
    );
    const span = `${formatNumber(start + 1)}–${formatNumber(end)} of ${formatNumber(this.objects.length)}`;
    byId("page").textContent = end ? span : "No objects";
    byId("previous").disabled = start === 0;
    byId("next").disabled = end === this.objects.length;
  }

  heading(column) {
    const { title = column, decimals } = HEADINGS.get(column) ?? {};
    const button = element("button", { onclick: () => this.sortBy(column) }, title);
    const cell = element("th", { className: decimals === undefined ? "" : "number" }, button);
    if (column === this.order.column) {
      cell.setAttribute("aria-sort", this.order.isDescending ? "descending" : "ascending");
    }
    return cell;
  }

  row(object) {
    const cells = this.columns.map((column) => {
      const value = valueOf(object, column);
      const decimals = HEADINGS.get(column)?.decimals;
      if (value === null) return element("td", {});
      if (decimals === undefined) return element("td", {}, asText(value));
      return element("td", { className: "number" }, value.toFixed(decimals));
    });
    return element("tr", { onclick: () => this.onSelect(object) }, ...cells);
  }

  download() {
    const line = (values) => `${values.map(csvCell).join(",")}\r\n`;
    const rows = this.objects.map((object) => line(this.columns.map((column) => valueOf(object, column))));
    // The byte order mark tells Excel that the text is UTF-8.
    const file = new Blob([`\ufeff${line(this.columns)}${rows.join("")}`], { type: "text/csv" });
    element("a", { href: URL.createObjectURL(file), download: "objects.csv" }).click();
  }
}
