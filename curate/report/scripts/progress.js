// The served page's bar, which says what is saved and picks the next round, and the controls for a whole group.

function drawProgress() {
  const { standing, unsaved, failure } = ledger;
  const lost = unsaved.size ? `Not saved yet: ${commas(unsaved.size)} of your answers. ` : "";
  const trouble = failure ? lost + failure : (standing?.outdated ?? "");
  for (const note of all(".trouble")) Object.assign(note, { hidden: !trouble, textContent: trouble });
  byId("saved").textContent = failure ? "" : unsaved.size ? "Saving…" : "All saved";
  byId("undo").disabled = !decisions.undoing.length;
  if (!standing) return;
  byId("answered").textContent = `${commas(standing.answered)} of ${commas(data.total)} answered`;
  byId("start").textContent = standing.answered ? "Label the rest" : "Start labelling";
  byId("start").disabled = standing.answered === data.total;
  byId("group").hidden = !standing.waiting;
  byId("group-size").textContent = `${commas(standing.waiting)} in this list without an answer:`;
  byId("group-accept").hidden = !standing.waiting_with_suggestion;
  byId("group-accept").textContent = `Accept the suggestions for ${commas(standing.waiting_with_suggestion)}`;
  learnClasses(standing.classes);
  if (byId("answered-as").children.length === classes.length + 1) return;
  const option = (label) => element("option", { value: `answer:${label}` }, `Answered: ${label}`);
  byId("answered-as").replaceChildren(...[NOT_MINE, ...classes].map(option));
  byId("filter").value = view.state.query.filter;
  byId("classes").replaceChildren(...classes.map((value) => element("option", { value })));
  showDecisions();
}

function setUpGroup() {
  const note = byId("group-note");
  let doubted = null;

  // `labelOf` is given a pick's suggestion. Picks that have an answer keep it.
  async function answerAll(labelOf) {
    const { asked } = listing;
    await ledger.exchange();
    const { picks } = await ask("group", asked);
    const changes = picks.map(([id, suggested]) => [id, labelOf(suggested)]);
    const news = changes.filter(([id, label]) => label && !decisions.get(id));
    const shown = new Set(all("#cards .pick").map((node) => node.dataset.id));
    const unseen = news.filter(([id]) => !shown.has(id)).length;
    const question = `Answer for all ${commas(news.length)}? The page has not shown you ${commas(unseen)} of them yet.`;
    if (news.length && (!unseen || confirm(question))) answer(news);
    note.textContent = "";
  }

  async function labelAll() {
    const text = byId("group-class").value.trim();
    if (!text) return byId("group-class").focus();
    const { label, meant } = await spelt(text);
    if (meant && doubted !== text) {
      doubted = text;
      note.textContent = `Did you mean ${meant}? Press again to add the class “${label}”.`;
      return;
    }
    await answerAll(() => label);
    byId("group-class").value = "";
  }

  const told = (act) => () => act().catch((error) => (note.textContent = error.message));
  byId("group-accept").addEventListener("click", told(() => answerAll((suggested) => suggested)));
  byId("group-not-mine").addEventListener("click", told(() => answerAll(() => NOT_MINE)));
  byId("group-label").addEventListener("click", told(labelAll));
}

async function pickNextRound() {
  const button = byId("next-round");
  const say = (text) => Object.assign(byId("next-note"), { hidden: !text, textContent: text });
  if (!byId("budget").reportValidity()) return;
  button.disabled = true;
  say(`Picking the next round into ${button.dataset.folder}. Its page opens here when it is ready.`);
  try {
    await ledger.exchange(); // the round learns from every answer
    if (ledger.failure) throw new Error(ledger.failure);
    await ask("next", { budget: byId("budget").valueAsNumber });
    let address = null;
    while (!address) ({ address } = await ask("next"));
    say("");
    location.assign(address);
  } catch (error) {
    say(error.message);
  }
  button.disabled = false;
}

function setUpProgress() {
  byId("undo").addEventListener("click", undoAnswer);
  byId("start").addEventListener("click", async () => {
    await ledger.exchange();
    // The time makes it another query, and so a list of those that have no answer now.
    const query = { ...view.state.query, search: "", filter: "open", at: Date.now() };
    await view.change({ query, shown: PAGE_OF_PICKS });
    document.querySelector("#cards .own")?.click();
  });
  byId("next-round").addEventListener("click", pickNextRound);
  setUpGroup();
  ledger.listeners.push(drawProgress);
  decisions.subscribe(drawProgress);
}
