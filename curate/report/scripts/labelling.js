// Answering: the buttons on each card, and the viewer's keys.

const NOT_MINE = data.not_mine;
const DIGITS = [..."1234567890"];

// In the order in which this tab met them, so that a new class takes no other's digit.
const classes = [];

function learnClasses(names) {
  for (const name of names) if (name && name !== NOT_MINE && !classes.includes(name)) classes.push(name);
}

// While saving fails no more is taken, so that nobody labels on in vain.
function answer(changes) {
  if (ledger.failure) return false;
  learnClasses(new Set(changes.map(([, label]) => label)));
  decisions.set(changes);
  return true;
}

// Resolves to the `label` as the run spells it, and the class that was probably `meant`, if it looks like a typo.
const spelt = (text) => (classes.includes(text) ? { label: text } : ask("spelling", { text }));

const viewedPick = () => (byId("viewer").dataset.id ? source.card(byId("viewer").dataset.key) : null);

function showDecisions() {
  for (const node of all("#cards .pick")) {
    const { id, suggested } = source.card(`pool/${node.dataset.id}`);
    const given = decisions.get(id);
    const hasClass = given !== null && given !== NOT_MINE;
    const button = node.querySelector(".answer");
    const text = hasClass ? `✓ ${given}` : suggested ? `${suggested}?` : "Label…";
    if (button.textContent !== text) button.replaceChildren(...breakable(text));
    button.title = hasClass ? "Press again to take this answer back" : suggested ? "Accept this suggestion" : "";
    button.setAttribute("aria-pressed", hasClass);
    node.querySelector(".veto").setAttribute("aria-pressed", given === NOT_MINE);
  }
  const { key } = byId("viewer").dataset;
  const address = key && source.picture(key, { whole: true });
  byId("full-size").hidden = !address;
  byId("full-size").href = address ?? "";
  const card = viewedPick();
  byId("labelling").hidden = !card;
  const given = decisions.get(card?.id);
  byId("given").textContent = given ? `Your answer: ${given}` : "";
  byId("given").classList.toggle("turned-down", given === NOT_MINE);
  if (!card) return;
  byId("accept").hidden = !card.suggested;
  byId("accept").lastChild.textContent = `Accept ${card.suggested}`;
  byId("not-mine").setAttribute("aria-pressed", given === NOT_MINE);
  byId("clear").disabled = !given;
  byId("viewer-undo").disabled = !decisions.undoing.length;
  choices.draw();
}

// The classes below the picture: the first ten, or those that fit what is typed and then the text as a new class.
const choices = {
  listed: [], // each with its `label`, and `isNew` if it would add a class
  chosen: 0,
  doubted: null, // typed text that looks like a typo, with the class that was `meant`
  drawn: null,

  draw() {
    const text = byId("typed").value.trim();
    const plain = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ");
    const place = (name) => (plain(name) === plain(text) ? 0 : plain(name).startsWith(plain(text)) ? 1 : 2);
    const fitting = classes.filter((name) => plain(name).includes(plain(text)));
    if (text) fitting.sort((a, b) => place(a) - place(b));
    if (this.doubted?.text === text) fitting.unshift(this.doubted.meant);
    const given = decisions.get(viewedPick()?.id);
    const labels = new Set(fitting.slice(0, DIGITS.length));
    if (!text && given && given !== NOT_MINE) labels.add(given);
    this.listed = [...labels].map((label) => ({ label }));
    if (text && !fitting.some((name) => place(name) === 0)) this.listed.push({ label: text, isNew: true });
    const state = JSON.stringify([this.listed, this.chosen, text, given]);
    if (state === this.drawn) return;
    this.drawn = state;
    const buttons = this.listed.map(({ label, isNew }, number) => {
      const digit = !text && DIGITS[number] ? [element("kbd", {}, DIGITS[number])] : [];
      const button = element("button", { type: "button" }, ...digit, isNew ? `Add the class “${label}”` : label);
      button.dataset.choice = number;
      button.classList.toggle("chosen", Boolean(text) && number === this.chosen);
      button.setAttribute("aria-pressed", label === given);
      return button;
    });
    byId("choices").replaceChildren(...buttons);
  },

  // The box is emptied before the server is asked, so that keys which follow at once are not typed into it.
  take(number) {
    const choice = this.listed[number];
    if (!choice) return;
    const wasDoubted = this.doubted?.text === choice.label;
    this.type("");
    byId("viewer").focus();
    viewer.inTurn(async () => {
      const { label, meant } = choice.isNew ? await spelt(choice.label) : choice;
      if (!meant || wasDoubted) return answerViewed(label);
      byId("last-answer").textContent = `Did you mean ${meant}?`;
      this.type(choice.label, { text: choice.label, meant });
      byId("typed").focus();
    });
  },

  type(text, doubted = null) {
    byId("typed").value = text;
    Object.assign(this, { chosen: 0, doubted });
    this.draw();
  },
};

async function answerViewed(label) {
  const card = viewedPick();
  if (!card || label === undefined || !answer([[card.id, label]])) return;
  byId("last-answer").textContent = `#${commas(card.rank + 1)}: ${label ?? "no answer"}.`;
  if (label && !(await viewer.move(1))) byId("last-answer").textContent = "That was the last in this list.";
}

// With a picture open, it goes back to the pick whose answer it undid.
async function undoAnswer() {
  const changes = decisions.undoing.at(-1);
  if (!changes || ledger.failure) return;
  await decisions.undo();
  const key = `pool/${changes[0][0]}`;
  const what = changes.length === 1 && source.card(key) ? `#${commas(source.card(key).rank + 1)}` : "a group";
  byId("last-answer").textContent = `Undid the answer to ${what}.`;
  const place = view.state.viewer;
  if (!place || changes.length > 1) return;
  const index = place.keys ? place.keys.indexOf(key) : (listing.places.get(key) ?? -1);
  if (index >= 0) await viewer.move(index - place.index);
}

function setUpDecisions() {
  byId("viewer").tabIndex = -1;
  for (const [id, keys, act] of [
    ["accept", ["a"], () => answerViewed(viewedPick()?.suggested)],
    ["not-mine", ["n"], () => answerViewed(NOT_MINE)],
    ["clear", ["Delete", "Backspace"], () => answerViewed(null)],
    ["viewer-undo", ["u"], undoAnswer],
  ]) {
    byId(id).addEventListener("click", () => viewer.inTurn(act));
    for (const key of keys) viewer.shortcuts[key] = () => viewer.inTurn(act);
  }
  DIGITS.forEach((digit, number) => (viewer.shortcuts[digit] = () => viewer.inTurn(() => answerViewed(classes[number]))));
  viewer.shortcuts.c = () => byId("typed").focus();
  onClick("[data-choice]", ({ dataset }) => choices.take(Number(dataset.choice)));
  byId("typed").addEventListener("input", ({ target, isComposing }) => {
    if (!isComposing) choices.type(target.value);
  });
  byId("typed").addEventListener("compositionend", ({ target }) => choices.type(target.value));
  byId("typed").addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: choices.listed.length - 1 }[event.key];
    if (event.isComposing || !(step !== undefined || ["Enter", "Escape"].includes(event.key))) return;
    event.preventDefault();
    if (event.key === "Escape") {
      choices.type("");
      byId("viewer").focus();
    } else if (event.key === "Enter") {
      if (event.target.value.trim()) choices.take(choices.chosen);
    } else {
      choices.chosen = (choices.chosen + step) % choices.listed.length || 0;
      choices.draw();
    }
  });

  onClick(".pick .veto", (button) => {
    const { id } = button.closest(".pick").dataset;
    answer([[id, decisions.get(id) === NOT_MINE ? null : NOT_MINE]]);
  });
  onClick(".pick .answer", (button) => {
    const node = button.closest(".pick");
    const { id, suggested } = source.card(`pool/${node.dataset.id}`);
    if (button.getAttribute("aria-pressed") === "true") answer([[id, null]]);
    else if (suggested) answer([[id, suggested]]);
    else node.querySelector(".own").click();
  });
  setUpProgress();
  decisions.subscribe(showDecisions);
}
