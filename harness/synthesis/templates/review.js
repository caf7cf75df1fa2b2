const $ = (id) => document.getElementById(id);
const { header, status, maxAnswerBytes, questions } = JSON.parse($("data").textContent);
const FIELDS = ["question", "answer", "twin"];
const STATES = { accept: "Reviewed: accepted", edit: "Reviewed: edited", reject: "Reviewed: rejected" };
const form = $("editor");

/* Decisions made in this browser. Each has a key of its own, so two tabs do not overwrite each other. */
const keyOf = (item) => `harness-review:${item.fingerprint}`;
const made = new Map();
const undoable = [];
let index = 0;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    $("no-storage").hidden = false;
  }
}

function restore() {
  withStorage((storage) => {
    for (const item of questions) made.set(item, JSON.parse(storage.getItem(keyOf(item))));
  });
}

function remember(key, value) {
  withStorage((storage) => (value ? storage.setItem(key, JSON.stringify(value)) : storage.removeItem(key)));
}

function record(item, review) {
  made.set(item, review);
  remember(keyOf(item), review);
}

const timeOf = (review) => (review ? Date.parse(review.decided_at) : 0);
const isNew = (item) => timeOf(made.get(item)) > timeOf(item.review);
const reviewOf = (item) => (isNew(item) ? made.get(item) : item.review);
const wordingOf = (item) => reviewOf(item)?.edited ?? item;

function decide(decision, edited = null) {
  const item = questions[index];
  /* The latest decision counts, so this one must be later than the last even if the clock is behind. */
  const decided_at = new Date(Math.max(Date.now(), timeOf(reviewOf(item)) + 1)).toISOString();
  undoable.push([index, made.get(item)]);
  record(item, { decision, decided_at, edited });
  go(index + 1);
}

/* It accepts what is on the screen, which may be an earlier edit. */
function accept() {
  const edited = reviewOf(questions[index])?.edited;
  decide(edited ? "edit" : "accept", edited);
}

function undo() {
  if (!undoable.length) return;
  const [place, before] = undoable.pop();
  record(questions[place], before && { ...before, decided_at: new Date().toISOString() });
  go(place);
}

function go(place) {
  index = Math.min(Math.max(Math.trunc(place) || 0, 0), questions.length - 1);
  location.replace(`#${index + 1}`);
  show();
}

function nextUndecided() {
  const later = questions.findIndex((item, place) => place > index && !reviewOf(item));
  const place = later < 0 ? questions.findIndex((item) => !reviewOf(item)) : later;
  if (place >= 0) go(place);
}

function show() {
  const item = questions[index];
  const decision = reviewOf(item)?.decision;
  for (const field of FIELDS) $(field).textContent = wordingOf(item)[field];
  $("state").textContent = STATES[decision] ?? `Undecided: ${status}`;
  $("state").dataset.decision = decision ?? "";
  $("about").textContent = `${item.level} · ${item.id}`;
  $("position").value = index + 1;
  showTally();
  showPhoto(item);
}

function showTally() {
  const count = (decision) => questions.filter((item) => reviewOf(item)?.decision === decision).length;
  $("tally").textContent =
    `${count("accept")} accepted, ${count("edit")} edited, ${count("reject")} rejected, ${count(undefined)} undecided`;
}

function showPhoto(item) {
  const [left, top, right, bottom] = item.region.map((edge) => 100 * edge);
  $("region").style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  $("zoom").getContext("2d").reset();
  if ($("photo").getAttribute("src") !== item.image) $("photo").src = item.image;
  else if ($("photo").complete) drawZoom();
}

function drawZoom() {
  const [photo, canvas] = [$("photo"), $("zoom")];
  $("no-image").hidden = photo.naturalWidth > 0;
  if (!photo.naturalWidth) return;
  const size = [photo.naturalWidth, photo.naturalHeight];
  const [left, top, right, bottom] = questions[index].region.map((edge, axis) => edge * size[axis % 2]);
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

/* An unfinished edit is kept too, and reopens after a reload. */
const draftKey = () => `${keyOf(questions[index])}:draft`;
const typed = () =>
  Object.fromEntries(FIELDS.map((field) => [field, form.elements[field].value.trim().replace(/\s+/g, " ")]));

function setEditing(editing) {
  form.hidden = !editing;
  $("view").hidden = editing;
  document.querySelector("nav").inert = $("save").disabled = editing;
}

function openEditor(wording) {
  for (const field of FIELDS) form.elements[field].value = wording[field];
  checkEdit();
  setEditing(true);
  form.elements.question.focus();
}

function closeEditor() {
  remember(draftKey(), null);
  setEditing(false);
  document.activeElement.blur();
}

function checkEdit() {
  const { question, answer } = typed();
  const fits = new TextEncoder().encode(answer).length <= maxAnswerBytes;
  form.elements.question.setCustomValidity(question ? "" : "Write a question.");
  form.elements.answer.setCustomValidity(answer && fits ? "" : `Write an answer of at most ${maxAnswerBytes} bytes.`);
}

function keepEdit(event) {
  event.preventDefault();
  const edited = typed();
  closeEditor();
  if (FIELDS.every((field) => edited[field] === questions[index][field])) decide("accept");
  else decide("edit", edited);
}

function save() {
  const decisions = questions
    .filter(reviewOf)
    .map((item) => ({ id: item.id, fingerprint: item.fingerprint, review: reviewOf(item) }));
  const file = new Blob([JSON.stringify({ ...header, decisions }, null, 2)], { type: "application/json" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "decisions.json" }).click();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (!form.hidden) {
    if (event.key === "Escape") closeEditor();
    if (event.key !== "Enter" || !event.target.matches("textarea")) return;
    event.preventDefault();
    form.requestSubmit();
  } else if (!event.target.matches("input")) {
    const buttons = [...document.querySelectorAll("[aria-keyshortcuts]")];
    const button = buttons.find((one) => one.ariaKeyShortcuts.toLowerCase() === event.key.toLowerCase());
    if (!button) return;
    event.preventDefault();
    /* A key that is held down may turn pages, but decides nothing unseen. */
    if (!event.repeat || event.key.startsWith("Arrow")) button.click();
  }
}

const actions = {
  accept,
  undo,
  save,
  edit: () => openEditor(wordingOf(questions[index])),
  reject: () => decide("reject"),
  cancel: closeEditor,
  previous: () => go(index - 1),
  next: () => go(index + 1),
  undecided: nextUndecided,
};
for (const [id, action] of Object.entries(actions)) $(id).addEventListener("click", () => action());
for (const outcome of ["load", "error"]) $("photo").addEventListener(outcome, drawZoom);
$("position").addEventListener("change", ({ target }) => go(target.value - 1));
$("position").addEventListener("keyup", ({ key, target }) => key === "Enter" && target.blur());
form.addEventListener("submit", keepEdit);
form.addEventListener("input", () => {
  checkEdit();
  remember(draftKey(), typed());
});
addEventListener("keydown", onKey);
addEventListener("storage", () => {
  restore();
  show();
});

restore();
go(location.hash ? location.hash.slice(1) - 1 : questions.findIndex((item) => !reviewOf(item)));
const draft = withStorage((storage) => JSON.parse(storage.getItem(draftKey())));
if (draft) openEditor(draft);
