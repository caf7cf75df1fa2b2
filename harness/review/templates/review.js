/* What every review page needs: the browser's storage, the image with its marked region, and safe buttons. */
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
let marked = null;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    $("no-storage").hidden = false;
  }
}

const recall = (key) => withStorage((kept) => JSON.parse(kept.getItem(key)));

function remember(key, value) {
  withStorage((kept) => (value ? kept.setItem(key, JSON.stringify(value)) : kept.removeItem(key)));
}

/* `region` is in fractions of the image, or null. */
function showImage(address, region) {
  marked = region;
  const [left, top, right, bottom] = (region ?? [0, 0, 0, 0]).map((edge) => 100 * edge);
  $("region").hidden = $("zoom").hidden = !region;
  $("region").style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  $("zoom").getContext("2d").reset();
  if ($("photo").getAttribute("src") !== address) $("photo").src = address;
  else if ($("photo").complete) drawZoom();
}

function drawZoom() {
  const [photo, canvas] = [$("photo"), $("zoom")];
  $("no-image").hidden = photo.naturalWidth > 0;
  if (!photo.naturalWidth || !marked) return;
  const size = [photo.naturalWidth, photo.naturalHeight];
  const [left, top, right, bottom] = marked.map((edge, axis) => edge * size[axis % 2]);
  const [width, height] = [right - left, bottom - top];
  const scale = Math.min((0.8 * canvas.width) / width, (0.6 * canvas.height) / height, 8);
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.translate(canvas.width / 2, canvas.height / 2);
  pen.scale(scale, scale);
  pen.translate(-(left + right) / 2, -(top + bottom) / 2);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(photo, 0, 0);
  const gap = 8 / scale;
  for (const [colour, thickness] of [["#000", 8], ["#ffe600", 4]]) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: thickness / scale });
    pen.strokeRect(left - gap, top - gap, width + 2 * gap, height + 2 * gap);
  }
}

/* The second half of a double click would land on an item that nobody has seen. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not(#previous, #next, .turns)")) return;
  event.preventDefault();
  event.stopPropagation();
}

function bindButtons(actions) {
  for (const [id, action] of Object.entries(actions)) $(id).addEventListener("click", () => action());
}

function pressShortcut(event, keys) {
  const buttons = [...document.querySelectorAll("[aria-keyshortcuts]")];
  const button = buttons.find((one) => one.ariaKeyShortcuts.toLowerCase() === keys.toLowerCase());
  if (!button) return;
  event.preventDefault();
  /* A key that is held down may turn pages, but decides nothing unseen. */
  if (!event.repeat || event.key.startsWith("Arrow")) button.click();
}

for (const outcome of ["load", "error"]) $("photo").addEventListener(outcome, drawZoom);
addEventListener("click", ignoreSecondClick, { capture: true });
