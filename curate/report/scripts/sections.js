// The parts that come as markup: their pictures, folded lists, links, commands and the map.

// An item with the class `extra` shows only while the `data-fold` around it is unfolded.
function unfoldTo(node) {
  const fold = node.closest(".extra")?.closest("[data-fold]");
  if (fold && !view.state.unfolded.includes(fold.id)) return view.change({ unfolded: [...view.state.unfolded, fold.id] });
}

function setUpFolds() {
  view.subscribe(({ unfolded }) => {
    for (const fold of all("[data-fold]")) fold.classList.toggle("unfolded", unfolded.includes(fold.id));
  });
  onClick(".unfold", async (button) => {
    const first = button.closest("[data-fold]").querySelector(".extra");
    await unfoldTo(first);
    first.querySelector("a, button")?.focus();
  });
}

// A link within the page is a step that Back undoes, together with the filter that it sets.
function setUpLinks() {
  onClick("a[href^='#']", async (link, event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const { filter } = link.dataset;
    const changes = filter ? { query: { ...ALL_PICKS, filter }, shown: PAGE_OF_PICKS } : {};
    const target = byId(link.hash.slice(1));
    await view.change(changes, { step: true, address: link.hash });
    await unfoldTo(target);
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  });
}

function shellWord(text) {
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  return /^[A-Za-z]:/.test(text) ? `"${text}"` : `'${text.replaceAll("'", `'"'"'`)}'`;
}

function setUpCommands() {
  if (source.folder) for (const place of all("[data-run]")) place.textContent = shellWord(source.folder);
  byId("moved").hidden = source.folder === data.root.replaceAll("\\", "/");
}

function setUpMap(map) {
  const peek = byId("peek");
  map.addEventListener("pointerleave", () => (peek.hidden = true));
  map.addEventListener("pointerover", (event) => {
    peek.hidden = !event.target.dataset.image;
    if (peek.hidden) return;
    showPicture(peek, event.target.dataset.image);
    peek.style.left = `${Math.min(event.clientX + 12, innerWidth - 150)}px`;
    peek.style.top = `${Math.max(event.clientY - 140, 0)}px`;
  });
}

function setUpSections() {
  for (const button of all("button[data-image]")) fillThumb(button, button.dataset.image);
  setUpFolds();
  setUpLinks();
  setUpCommands();
  if (byId("map")) setUpMap(byId("map"));
}
