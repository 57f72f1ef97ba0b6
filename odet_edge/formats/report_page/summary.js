// What a reader wants first: the place, date and model, the totals, and a histogram of lengths.

const MOST_BARS = 20;

function showFacts() {
  const distinct = (values) => [...new Set(values.filter(Boolean))];
  const few = (values) =>
    values.length > 2 ? `${values[0]} and ${formatNumber(values.length - 1)} more` : values.join("; ");
  const dates = distinct(scenes.map(({ acquired }) => acquired)).sort().map(dateText);
  const models = [record.model, ...record.scenes.map(({ model }) => model)];
  const facts = {
    Place: few(distinct(scenes.map(({ centre }) => centre && placeText(centre)))) || "Not georeferenced",
    Acquired: (dates.length > 1 ? `${dates[0]} to ${dates.at(-1)}` : dates[0]) ?? "Not recorded",
    [scenes.length > 1 ? "Scenes" : "Scene"]: few(scenes.map(({ name }) => name)),
    Model: few(distinct(models.map((model) => model?.name))) || "Not recorded",
  };
  for (const [name, text] of Object.entries(facts)) {
    byId("facts").append(element("div", {}, element("dt", {}, name), element("dd", {}, text)));
  }
  const terms = distinct(models.map((model) => model?.licence));
  const licence = terms.length ? ` The model's licence: ${terms.join("; ")}` : "";
  byId("credit").textContent = `Made with ${record.generator}.${licence}`;
  byId("record").textContent = JSON.stringify(record, null, 1);
}

function placeText([longitude, latitude]) {
  const north = `${Math.abs(latitude).toFixed(4)}° ${latitude < 0 ? "S" : "N"}`;
  return `${north}, ${Math.abs(longitude).toFixed(4)}° ${longitude < 0 ? "W" : "E"}`;
}

function dateText(iso) {
  return iso.replace(/T(\d\d:\d\d)[:.\d]*/, " $1").replace(/(Z|\+00:00)$/, " UTC");
}

function showTotals(shown) {
  const totals = countByClass(shown);
  const labels = [...totals.keys()].filter((label) => totals[label]);
  const counts = labels.map((label) => `${formatNumber(totals[label])} ${classes[label].name}`);
  const where = scenes.length > 1 ? ` in ${plural(scenes.length, "scene")}` : "";
  byId("headline").textContent = `${plural(shown.length, "object")}${where}`;
  if (counts.length) byId("headline").append(`: ${counts.join(", ")}`);

  const groups = (names, column) => {
    const members = new Map(names.map((name) => [name, []]));
    for (const object of shown) members.get(valueOf(object, column)).push(object);
    return members;
  };
  const sceneNames = scenes.map(({ name }) => name);
  fillTotals(byId("scene-totals"), "Scene", groups(sceneNames, "scene"), labels, totals);
  if (columns.includes("zone")) {
    const zones = [...new Set(objects.map((object) => valueOf(object, "zone")))].sort(compareValues);
    fillTotals(byId("zone-totals"), "Zone", groups(zones, "zone"), labels, totals);
  }
}

function countByClass(members) {
  const counts = classes.map(() => 0);
  for (const { label } of members) counts[label] += 1;
  return counts;
}

function fillTotals(table, heading, groups, labels, totals) {
  const row = (tag, name, cells) =>
    element("tr", {}, element(tag, {}, name), ...cells.map((cell) => element(tag, { className: "number" }, cell)));
  const countsRow = (name, counts) => {
    const sum = counts.reduce((a, b) => a + b, 0);
    return row("td", name, [sum, ...labels.map((label) => counts[label])].map(formatNumber));
  };
  const body = element("tbody", {});
  for (const [name, members] of groups) body.append(countsRow(name ?? "No zone", countByClass(members)));
  table.replaceChildren(
    element("thead", {}, row("th", heading, ["Total", ...labels.map((label) => classes[label].name)])),
    body,
    element("tfoot", {}, ...(groups.size > 1 ? [countsRow("Total", totals)] : [])),
  );
}

function showHistogram(shown) {
  const inMetres = columns.includes("length_m");
  const lengths = shown.map((object) => valueOf(object, inMetres ? "length_m" : "w")).filter(Number.isFinite);
  const missing = shown.length - lengths.length;
  const note = missing ? `, without ${plural(missing, "object")} of unknown size` : "";
  byId("histogram-title").textContent = `Lengths in ${inMetres ? "metres" : "pixels"}${note}`;
  byId("histogram").replaceChildren();
  if (!lengths.length) return;

  const longest = lengths.reduce((a, b) => Math.max(a, b), 1e-3);
  const step = roundNumberBelow((2.5 * longest) / MOST_BARS); // round numbers are up to 2.5 apart
  const counts = new Array(Math.floor(longest / step) + 1).fill(0);
  for (const length of lengths) counts[Math.floor(length / step)] += 1;
  const edge = (index, className) => element("span", { className }, formatNumber(index * step));
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  counts.forEach((count, index) => {
    const range = `${formatNumber(index * step)} to ${formatNumber((index + 1) * step)}`;
    const bar = element("div", { className: "bar", title: `${range}: ${plural(count, "object")}` });
    bar.style.height = `${(100 * count) / Math.max(...counts)}%`;
    if (count) bar.append(element("span", { className: "count" }, compact.format(count)));
    const every = counts.length > 8 ? 2 : 1;
    if (index % every === 0) bar.append(edge(index, "edge"));
    if (index === counts.length - 1 && counts.length % every === 0) bar.append(edge(index + 1, "edge last"));
    byId("histogram").append(bar);
  });
}
