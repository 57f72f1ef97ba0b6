// The filters, which apply to the whole page, and the choice of the scene on the map.

const map = new SceneMap(byId("map"));
const cropList = new CropList(byId("crops"), (object) => map.select(object));
const objectTable = new ObjectTable(byId("objects"), showOnMap);
const presentLabels = [...new Set(objects.map(({ label }) => label))].sort((a, b) => a - b);
const hiddenLabels = new Set();

const passesThreshold = ({ scene, row }) => scene.values.score[row] >= byId("score").valueAsNumber;
const isShown = (object) => passesThreshold(object) && !hiddenLabels.has(object.label);

function updateViewer() {
  const candidates = objects.filter((object) => object.scene === map.scene && passesThreshold(object));
  const counts = countByClass(candidates);
  byId("classes").querySelectorAll("output").forEach((output, index) => {
    output.value = formatNumber(counts[presentLabels[index]]);
  });
  const shown = candidates.filter(isShown);
  byId("total").textContent = plural(shown.length, "object");
  map.showObjects(shown);
  cropList.showObjects(shown);
}

function applyFilters() {
  byId("score-value").value = byId("score").valueAsNumber.toFixed(2);
  const shown = objects.filter(isShown);
  showTotals(shown);
  showHistogram(shown);
  objectTable.showObjects(shown);
  updateViewer();
}

function classFilter(label) {
  const onchange = () => {
    if (!hiddenLabels.delete(label)) hiddenLabels.add(label);
    applyFilters();
  };
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = classes[label].colour;
  const box = element("input", { type: "checkbox", checked: true, onchange });
  return element("label", {}, box, swatch, classes[label].name, element("output", {}));
}

async function showScene() {
  const scene = scenes[byId("scene").selectedIndex];
  const [picture, ...sheets] = await Promise.all([scene.picture, ...scene.sheets].map(loadImage));
  if (scene !== scenes[byId("scene").selectedIndex]) return;
  map.showScene(scene, picture);
  cropList.showScene(picture, sheets);
  updateViewer();
  document.title = `Detections in ${scene.name}`;
}

async function showOnMap(object) {
  byId("scene").selectedIndex = scenes.indexOf(object.scene);
  await showScene();
  map.select(object);
  byId("viewer").scrollIntoView({ behavior: "smooth" });
}

const lowestScore = objects.reduce((least, object) => Math.min(least, valueOf(object, "score")), 1);
byId("score").min = byId("score").value = objects.length ? Math.floor(lowestScore * 100) / 100 : 0;
byId("score").oninput = applyFilters;
byId("zoom-in").onclick = () => map.zoomBy(2);
byId("zoom-out").onclick = () => map.zoomBy(0.5);
byId("fit").onclick = () => map.fit();
byId("scene").onchange = showScene;
for (const { name } of scenes) byId("scene").append(element("option", {}, name));
byId("classes").append(...presentLabels.map(classFilter));
showFacts();
applyFilters();
showScene();
