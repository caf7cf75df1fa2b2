/* A verdict stays in this browser until the server has stored it, and so does text that is not confirmed yet.
   Each has a key of its own, so two tabs do not overwrite each other. */
const POLL_MS = 2000;
const draftKey = (item) => `${data.storage}:draft:${item.key}`;
const unsentKey = (item) => `${data.storage}:unsent:${item.key}`;
const unsent = new Map();
let { items, more } = data;
let [index, page, sending] = [0, 1, false];

const current = () => items[index];
const verdictOf = (item) => unsent.get(item.key)?.text ?? item.verdict;
const shownText = (item) => verdictOf(item) ?? item.answer;
const isUnclear = (item) => Boolean(item.unclear) && !unsent.has(item.key);
const isOpen = (item) => verdictOf(item) === null || isUnclear(item) || isRetyped(item);

function isRetyped(item) {
  const draft = recall(draftKey(item));
  return Boolean(draft) && !draft.aside && draft.text !== shownText(item);
}

function restore() {
  for (const item of items) {
    const found = recall(unsentKey(item));
    if (found && !unsent.has(item.key)) unsent.set(item.key, found);
  }
}

function go(place, { remembered = true } = {}) {
  index = Math.min(Math.max(place, 0), items.length - 1);
  if (!current()) return showTally();
  const address = `#${current().key}`;
  if (location.hash !== address) history[remembered ? "pushState" : "replaceState"](null, "", address);
  page = current().page;
  $("text").value = recall(draftKey(current()))?.text ?? shownText(current());
  show();
  $("text").focus({ preventScroll: true });
  $("text").setSelectionRange($("text").value.length, $("text").value.length);
}

/* Typed text that the browser cannot keep would be lost by moving on. */
function move(place) {
  if ($("no-storage").hidden || $("text").value === shownText(current())) go(place);
  else $("notice").textContent = "Confirm this text first.";
}

function nextOpen() {
  const later = items.findIndex((item, place) => place > index && isOpen(item));
  return later < 0 ? items.findIndex(isOpen) : later;
}

function goToAddress() {
  const place = items.findIndex((item) => `#${item.key}` === location.hash);
  go(place < 0 ? items.findIndex(isOpen) : place, { remembered: false });
}

function turn(step) {
  page = Math.min(Math.max(page + step, current().pages[0]), current().pages[1]);
  show();
}

function show() {
  const item = current();
  const verdict = isOpen(item) ? null : verdictOf(item);
  const decision = verdict === null ? "" : verdict === item.answer ? "accept" : "edit";
  $("place").textContent = `${index + 1} of ${items.length}`;
  $("label").textContent = item.label;
  $("state").textContent = verdict === "" ? "Not on the document" : { "": "Unchecked", accept: "Confirmed", edit: "Corrected" }[decision];
  $("state").dataset.decision = decision;
  $("about").textContent = item.document;
  $("cause").textContent = isUnclear(item) ? item.unclear : item.why;
  $("suggested").textContent = decision === "edit" && item.answer ? `The suggestion was: ${item.answer}` : "";
  $("pages").hidden = item.pages[0] === item.pages[1];
  $("page").textContent = `page ${page} of ${item.pages[1]}`;
  showImage(imageOf(item, page), page === item.page ? item.box : null);
  if (items[index + 1]) new Image().src = imageOf(items[index + 1], items[index + 1].page);
  showTally();
}

const imageOf = (item, number) => `pages/${item.sha256}/${number}/${number === item.page ? item.turned : 0}`;

function showTally() {
  const open = items.filter(isOpen).length;
  document.querySelector("main").hidden = !items.length;
  $("tally").textContent = `${items.length - open} of ${items.length} checked${more ? ", and more are coming" : ""}`;
  $("finished").hidden = open > 0 || unsent.size > 0;
  $("finished").textContent = more ? "The model is still reading. More fields will appear here." : `Finished. ${data.next}`;
}

function decide(text) {
  const item = current();
  const typed = $("text").value;
  unsent.set(item.key, { text });
  remember(unsentKey(item), { text });
  /* Text that is set aside for "not on the document" comes back with its field. */
  remember(draftKey(item), !text && typed && typed !== item.answer ? { text: typed, aside: true } : null);
  $("notice").textContent = "";
  go(nextOpen() < 0 ? index : nextOpen());
  send();
}

function confirmText(event) {
  event.preventDefault();
  const text = $("text").value.trim().replace(/\s+/g, " ");
  if (!$("photo").complete) $("notice").textContent = "Wait for the image.";
  else if (text) decide(text);
  else $("notice").textContent = "Type what is printed, or say that it is not on the document.";
}

async function call(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { cache: "no-store", ...post });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.json();
}

/* A field that has left the review holds up no other. Its verdict stays in this browser, in case it comes back. */
function unlessGone(error) {
  if (error.cause !== 404) throw error;
  return { refused: true, warning: "A field was not saved, since it is not in the review that runs now. Reload this page." };
}

/* One at a time and in order, so that a later verdict is stored later. */
async function send() {
  if (sending) return;
  sending = true;
  try {
    while (unsent.size) {
      const [[key, verdict]] = unsent;
      const { warning, unclear, refused } = await call("verdicts", { key, text: verdict.text }).catch(unlessGone);
      if (unsent.get(key) === verdict) unsent.delete(key);
      if (!refused) {
        for (const item of items.filter((each) => each.key === key)) Object.assign(item, { verdict: verdict.text, unclear });
        if (recall(unsentKey({ key }))?.text === verdict.text) remember(unsentKey({ key }), null);
      }
      if (warning) $("notice").textContent = warning;
    }
    if (!$("offline").hidden && !$("photo").naturalWidth) $("photo").removeAttribute("src");
    $("offline").hidden = true;
  } catch (error) {
    const cause = error instanceof TypeError ? "The server does not answer. Start the same command again." : error.message;
    $("offline").textContent = `${cause} This browser keeps ${unsent.size} unsaved field(s) until then.`;
    $("offline").hidden = false;
  }
  sending = false;
  if (current()) show();
}

async function poll() {
  if (unsent.size) await send();
  if (!more) return;
  const found = await call(`items?after=${items.length}`).catch(() => null);
  if (!found || found.after !== items.length) return;
  const isIdle = !items.some(isOpen) && (!current() || $("text").value === shownText(current()));
  [items, more] = [[...items, ...found.items], found.more];
  restore();
  if (isIdle && items.some(isOpen)) go(items.findIndex(isOpen));
  else if (current()) show();
  else showTally();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.shiftKey && event.key !== "Enter" || event.isComposing || !current()) return;
  if (event.key !== "Enter") pressShortcut(event, event.altKey ? `Alt+${event.code.replace("Key", "")}` : event.key);
  else if (event.repeat) event.preventDefault();
  else if (!event.target.matches("button")) confirmText(event);
}

bindButtons({
  previous: () => move(index - 1),
  next: () => move(index + 1),
  undecided: () => nextOpen() >= 0 && move(nextOpen()),
  absent: () => decide(""),
  "page-before": () => turn(-1),
  "page-after": () => turn(1),
});
$("editor").addEventListener("submit", confirmText);
$("text").addEventListener("input", () => {
  remember(draftKey(current()), { text: $("text").value });
  show();
});
addEventListener("keydown", onKey);
/* A button that had the focus would be pressed by the next space that is typed. */
addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
addEventListener("popstate", goToAddress);
addEventListener("beforeunload", (event) => {
  const isTyping = current() && $("text").value !== shownText(current());
  if (!$("no-storage").hidden && (unsent.size || isTyping)) event.preventDefault();
});

restore();
goToAddress();
send();
setInterval(poll, POLL_MS);
