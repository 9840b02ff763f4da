// One image, large, beside its original or its nearest seed images. The arrow keys move through the list it is in.
// `view.state.viewer` has that list's `keys` (null for the list of picks), an `index` in it, and the `depth` of steps
// that Back would undo.

const kindOf = (role) =>
  ({ seed: `Seed ${data.noun}`, pool: "Not picked", exclude: `Excluded ${data.noun}`, earlier: "From an earlier round" })[role] ?? "To avoid";

const viewer = {
  total: 0, // in the list that it moves through
  queue: Promise.resolve(),
  shortcuts: {
    ArrowLeft: () => viewer.inTurn(() => viewer.move(-1)),
    ArrowRight: () => viewer.inTurn(() => viewer.move(1)),
  },

  // The next pick may have to be fetched. Keys wait for that, so that each acts on the pick that it was meant for.
  inTurn(act) {
    this.queue = this.queue.then(act).catch(reportError);
  },

  // Resolves to whether there was an image to move to.
  async move(by) {
    const place = view.state.viewer;
    const index = place?.index + by;
    if (!(index >= 0 && index < this.total)) return false;
    await view.change({ viewer: { ...place, index } });
    return true;
  },
};

function pictureFrame(key) {
  if (ofTexts()) return element("span", { className: "sentence", dir: "auto" }, source.card(key).text);
  const image = element("img");
  const { box } = source.card(key);
  const frame = element("span", { className: "frame" }, image);
  image.addEventListener("load", () => frame.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight));
  showPicture(image, key, { whole: true });
  if (box) {
    const outline = element("span", { className: "box", title: "The part that was judged" });
    outline.style.inset = [box[1], 1 - box[2], 1 - box[3], box[0]].map((edge) => `${100 * edge}%`).join(" ");
    frame.append(outline);
  }
  return frame;
}

function neighbour(key, title) {
  const { name, concept } = source.card(key);
  const button = element("button", { type: "button", className: "stage" }, pictureFrame(key));
  button.dataset.image = key;
  const about = [title, key.startsWith("seed/") && data.concept_names[concept]].filter(Boolean).join(": ");
  const caption = element("figcaption", {}, element("b", {}, ...breakable(about)), " ", ...breakable(name));
  return element("figure", {}, button, caption);
}

// Each value goes by the name of its column in selection.parquet and picks.csv.
function columnRows(card) {
  const rows = [["id", card.id, ""]];
  if ("rank" in card) rows.push(["rank", card.rank, "How many picks came before it"]);
  if (card.concept === null) rows.push(["on_target", "false", `It looks unrelated to your ${data.noun}s`]);
  else if ("concept" in card) rows.push(["concept", card.concept, data.concept_names[card.concept]]);
  if (card.words) rows.push(["words", card.words, "The words that earned it"]);
  if (card.suggested) rows.push(["suggested_label", card.suggested, "A guess at its class"]);
  for (const [name, value] of Object.entries(card.scores ?? {})) rows.push([name, value.toFixed(3), data.scores[name]]);
  return rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, String(cell)))));
}

function drawViewer(key, { index, depth }, total) {
  const card = source.card(key);
  const isPick = "rank" in card;
  const kind = isPick ? `Pick #${commas(card.rank + 1)}` : kindOf(key.split("/")[0]);
  Object.assign(byId("viewer").dataset, { key, id: isPick ? card.id : "" });
  byId("viewer-title").textContent = card.replacement ? `${kind}, a replacement` : kind;
  byId("viewer-place").textContent = `${commas(index + 1)} of ${commas(total)}`;
  byId("viewer-name").textContent = card.name;
  byId("viewer-reason").textContent = card.reason;
  byId("large").replaceChildren(pictureFrame(key));
  const near = (card.near ?? []).filter((other) => other !== card.original);
  const titles = [`Nearest seed ${data.noun}`, "2nd nearest", "3rd nearest"];
  const beside = near.map((other) => neighbour(other, titles[card.near.indexOf(other)]));
  if (card.original) beside.unshift(neighbour(card.original, "The original"));
  byId("beside").replaceChildren(...beside.slice(0, 3));
  byId("columns").replaceChildren(...columnRows(card));
  byId("previous").setAttribute("aria-disabled", index === 0);
  byId("next").setAttribute("aria-disabled", index >= total - 1);
  byId("return").hidden = depth === 1;
  showDecisions();
}

function setUpViewer() {
  const dialog = byId("viewer");
  let last = null; // the list and place at which the user was, for the focus to return to

  async function draw({ viewer: place, query }) {
    if (!place) {
      if (dialog.open) dialog.close();
      if (last) setTimeout(focusOn, 0, last); // after the browser has put back the scroll position
      last = null;
      return;
    }
    const { keys, index } = place;
    const found = keys ? { keys: [keys[index]], total: keys.length } : await source.picks(query, index, index + 1);
    if (place !== view.state.viewer) return;
    const { total } = found;
    viewer.total = total;
    if (!found.keys.length) return index && total ? viewer.move(total - 1 - index) : dialog.close();
    if (place.depth === 1) last = { ...place, key: found.keys[0] };
    drawViewer(found.keys[0], place, total);
    if (!dialog.open) dialog.showModal();
    if (!dialog.contains(document.activeElement)) byId("close").focus();
  }

  async function focusOn({ keys, index, key, list }) {
    if (!keys && index >= view.state.shown) await view.change({ shown: index + PAGE_OF_PICKS - (index % PAGE_OF_PICKS) });
    const thumb = all("button[data-image]", byId(list)).find((button) => button.dataset.image === key);
    if (thumb) await unfoldTo(thumb);
    thumb?.focus();
  }

  onClick("[data-image]", (thumb) => {
    const list = thumb.closest("[data-list]");
    const thumbs = all("[data-image]", list);
    // The list of vetoed picks is taken as it stands, since a change of mind would shift the places in it.
    const isPaged = list.id === "cards" && view.state.query.filter !== "vetoed";
    const keys = isPaged ? null : thumbs.map((each) => each.dataset.image);
    const depth = (view.state.viewer?.depth ?? 0) + 1;
    view.change({ viewer: { keys, index: thumbs.indexOf(thumb), depth, list: list.closest("[id]").id } }, { step: true });
  });
  byId("previous").addEventListener("click", viewer.shortcuts.ArrowLeft);
  byId("next").addEventListener("click", viewer.shortcuts.ArrowRight);
  byId("return").addEventListener("click", () => history.back());
  byId("close").addEventListener("click", () => dialog.close());
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  dialog.addEventListener("close", () => view.state.viewer && !dialog.open && history.go(-view.state.viewer.depth));
  document.addEventListener("keydown", (event) => {
    const act = viewer.shortcuts[event.key] ?? viewer.shortcuts[event.key?.toLowerCase()];
    if (!dialog.open || !act || event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
    event.preventDefault();
    // Only arrows repeat: any other key that is held down would decide on picks unseen.
    if (!event.repeat || event.key.startsWith("Arrow")) act();
  });
  view.subscribe(draw);
}
