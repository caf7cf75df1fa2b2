/* From disk, Chromium may give a page an empty localStorage if that is read before the browser has answered it once. */
try {
  await indexedDB.databases();
} catch {
  /* Storage that is blocked is reported on its first use. */
}

const { header, status, storage, faults, instruction, maxAnswerBytes, questions } = data;
const FIELDS = ["question", "answer", "twin"];
const DONE = { accept: "accepted", edit: "edited", reject: "rejected" };
const STATES = {
  ...Object.fromEntries(Object.entries(DONE).map(([decision, done]) => [decision, `Reviewed: ${done}`])),
  undecided: `Undecided: ${status}`,
  disputed: "Reviewers disagree. Decide again to settle it.",
};
const form = $("editor");

/* The work done in this browser. Each question has a key of its own, so two tabs do not overwrite each other.
   Of its `reviews`, the first `saved` have been downloaded. `dropped` is an edit that was cancelled or undone. */
const keyOf = (item) => `${storage}:${item.fingerprint}`;
const draftKeyOf = (item) => `${keyOf(item)}:draft`;
const work = new Map();
const undoable = [];
let index = 0;

function restore() {
  for (const item of questions) {
    const found = recall(keyOf(item));
    /* Earlier pages kept one bare review. */
    work.set(item, { reviews: [], saved: 0, ...(found?.decision ? { reviews: [found] } : found) });
  }
}

function record(item, changes) {
  remember(keyOf(item), Object.assign(work.get(item), changes));
}

const timeOf = (review) => Date.parse(review.decided_at);
const outcomeOf = ({ decision, edited }) => JSON.stringify([decision, FIELDS.map((field) => edited?.[field])]);
const isFiled = (item, review) =>
  item.reviews.some((filed) => timeOf(filed) === timeOf(review) && outcomeOf(filed) === outcomeOf(review));
const pendingOf = (item) => work.get(item).reviews.filter((review) => !isFiled(item, review));
const isUnsaved = (item) => pendingOf(item).includes(work.get(item).reviews.slice(work.get(item).saved).at(-1));

/* This browser's latest decision, and those in the question file that it was made without knowing of. */
function standingOf(item) {
  const mine = pendingOf(item).at(-1);
  if (!mine) return item.standing;
  const known = (mine.replaces ?? []).map(Date.parse);
  return [...item.standing.filter((review) => !known.includes(timeOf(review))), mine];
}

function stateOf(item) {
  const standing = standingOf(item);
  return new Set(standing.map(outcomeOf)).size > 1 ? "disputed" : (standing[0]?.decision ?? "undecided");
}

const isOpen = (item) => ["undecided", "disputed"].includes(stateOf(item));

/* A rejection keeps the edit that came before it. */
function wordingOf(item) {
  const mine = pendingOf(item).findLast((review) => review.decision !== "reject");
  return mine ? (mine.edited ?? item) : item.wording;
}

function decide(decision, edited = null) {
  const item = questions[index];
  const known = [...item.reviews, ...pendingOf(item)];
  /* It must be later than those that it replaces, even if the clock is behind. */
  const decided_at = new Date(Math.max(Date.now(), ...known.map((review) => timeOf(review) + 1))).toISOString();
  const replaces = known.map((review) => review.decided_at);
  record(item, { reviews: [...work.get(item).reviews, { decision, decided_at, edited, replaces }] });
  undoable.push(index);
  go(index + 1);
}

const sameWording = (one, other) => FIELDS.every((field) => one[field] === other[field]);

function keep(wording) {
  if (sameWording(wording, questions[index])) decide("accept");
  else if (faultOf(wording)) openEditor(wording);
  else decide("edit", wording);
}

/* A saved decision may be in the question file by now, which this page cannot see. */
function undo() {
  const place = undoable.pop();
  if (place === undefined || !isUnsaved(questions[place])) {
    undoable.length = 0;
    $("notice").textContent = "Nothing to undo. To change a saved decision, go to its question and decide again.";
    return;
  }
  const { reviews, dropped } = work.get(questions[place]);
  record(questions[place], { reviews: reviews.slice(0, -1), dropped: reviews.at(-1).edited ?? dropped });
  go(place);
}

function go(place) {
  index = Math.min(Math.max(Math.trunc(place) || 0, 0), questions.length - 1);
  location.replace(`#${index + 1}`);
  show();
  const draft = recall(draftKeyOf(questions[index]));
  if (draft) openEditor(draft);
}

function nextUndecided() {
  const later = questions.findIndex((item, place) => place > index && isOpen(item));
  const place = later < 0 ? questions.findIndex(isOpen) : later;
  if (place >= 0) go(place);
}

function show() {
  const item = questions[index];
  const state = stateOf(item);
  for (const field of FIELDS) $(field).textContent = wordingOf(item)[field];
  $("state").textContent = STATES[state];
  $("state").dataset.decision = state;
  $("rivals").replaceChildren(...(state === "disputed" ? standingOf(item).map(described) : []));
  $("about").textContent = `${item.level} · ${item.id}`;
  $("notice").textContent = "";
  $("position").value = index + 1;
  showTally();
  showImage(item.image, item.region);
}

function described({ decision, decided_at, edited }) {
  const texts = edited ? `: ${FIELDS.map((field) => `${field} “${edited[field]}”`).join(", ")}` : "";
  const textContent = `${DONE[decision]} on ${new Date(decided_at).toLocaleString()}${texts}`;
  return Object.assign(document.createElement("li"), { textContent });
}

function showTally() {
  const states = questions.map(stateOf);
  const count = (state) => states.filter((each) => each === state).length;
  const listed = ["accept", "edit", "reject", "undecided", ...(count("disputed") ? ["disputed"] : [])];
  $("tally").textContent = listed.map((state) => `${count(state)} ${DONE[state] ?? state}`).join(", ");
  $("finished").hidden = count("undecided") + count("disputed") > 0;
  $("finished").textContent = $("finished").hidden ? "" : `Finished. ${nextStep()}`;
}

function nextStep() {
  if (questions.some(isUnsaved)) return "Now save the decisions: press S.";
  if (questions.some((item) => pendingOf(item).length)) return "The decisions are saved. Now run the command below.";
  return "The question file holds every decision.";
}

const typed = () =>
  Object.fromEntries(FIELDS.map((field) => [field, form.elements[field].value.trim().replace(/\s+/g, " ")]));

function setEditing(editing) {
  form.hidden = !editing;
  $("view").hidden = editing;
  document.querySelector("nav").inert = $("save").disabled = editing;
}

function openEditor(wording) {
  for (const field of FIELDS) form.elements[field].value = wording[field];
  $("recover").hidden = !work.get(questions[index]).dropped;
  checkEdit();
  setEditing(true);
  form.elements.question.focus();
}

function closeEditor() {
  remember(draftKeyOf(questions[index]), null);
  setEditing(false);
  document.activeElement.blur();
}

function cancelEdit() {
  if (!sameWording(typed(), wordingOf(questions[index]))) record(questions[index], { dropped: typed() });
  closeEditor();
}

/* It swaps the two texts, so neither is lost. */
function recover() {
  const { dropped } = work.get(questions[index]);
  record(questions[index], { dropped: typed() });
  openEditor(dropped);
  keepDraft();
}

/* An unfinished edit reopens with its question. */
function keepDraft() {
  checkEdit();
  remember(draftKeyOf(questions[index]), typed());
}

/* These two repeat `bare` and `WriterSettings.fault`, which have the last word when the decisions are read. */
function bare(text) {
  const folded = (letter) => (letter === "ı" ? letter : letter.toLowerCase().toUpperCase().toLowerCase());
  return [...text.normalize("NFKD")].map(folded).join("").replace(/[^\p{L}\p{N}]/gu, "");
}

function faultOf({ question, answer, twin }) {
  if (!bare(question)) return faults.NO_QUESTION;
  if (!bare(answer)) return faults.NO_ANSWER;
  if (new TextEncoder().encode(answer).length > maxAnswerBytes) return `${faults.TOO_LONG} (${maxAnswerBytes} bytes fit)`;
  if (bare(question + instruction).includes(bare(answer))) return faults.GIVEN_AWAY;
  if (twin && ["", bare(question)].includes(bare(twin))) return faults.NO_TWIN;
}

function checkEdit() {
  const fault = faultOf(typed());
  $("fault").textContent = fault ? `This cannot be kept: ${fault}.` : "";
  return !fault;
}

function keepEdit(event) {
  event.preventDefault();
  if (!checkEdit()) return;
  closeEditor();
  keep(typed());
}

function save() {
  const decisions = questions.flatMap((item) =>
    [...item.standing, ...pendingOf(item)].map((review) => ({ id: item.id, fingerprint: item.fingerprint, review })),
  );
  const file = new Blob([JSON.stringify({ ...header, decisions }, null, 2)], { type: "application/json" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "decisions.json" }).click();
  for (const item of questions.filter(isUnsaved)) record(item, { saved: work.get(item).reviews.length });
  showTally();
}

function clear() {
  const unsaved = questions.filter(isUnsaved).length;
  if (!confirm(`Clear what this browser keeps for this folder, with ${unsaved} unsaved decision(s)?`)) return;
  for (const key of questions.flatMap((item) => [keyOf(item), draftKeyOf(item)])) remember(key, null);
  restore();
  closeEditor();
  go(questions.findIndex(isOpen));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.repeat && event.key === "Enter") event.preventDefault();
  else if (!form.hidden) {
    if (event.key === "Escape") cancelEdit();
    if (event.key !== "Enter" || !event.target.matches("textarea")) return;
    event.preventDefault();
    form.requestSubmit();
  } else if (!event.target.matches("input")) pressShortcut(event, event.key);
}

const actions = {
  undo,
  save,
  clear,
  recover,
  accept: () => keep(wordingOf(questions[index])),
  edit: () => openEditor(wordingOf(questions[index])),
  reject: () => decide("reject"),
  cancel: cancelEdit,
  previous: () => go(index - 1),
  next: () => go(index + 1),
  undecided: nextUndecided,
};
bindButtons(actions);
$("position").addEventListener("change", ({ target }) => go(target.value - 1));
$("position").addEventListener("keyup", ({ key, target }) => key === "Enter" && target.blur());
form.addEventListener("submit", keepEdit);
form.addEventListener("input", keepDraft);
addEventListener("beforeunload", (event) => {
  if (!$("no-storage").hidden && (!form.hidden || questions.some(isUnsaved))) event.preventDefault();
});
addEventListener("keydown", onKey);
addEventListener("storage", () => {
  restore();
  show();
});

restore();
const unfinished = questions.findIndex((item) => recall(draftKeyOf(item)));
if (unfinished >= 0) go(unfinished);
else go(location.hash ? location.hash.slice(1) - 1 : questions.findIndex(isOpen));
