// The list of picks, a page at a time, and its controls.

function pickCard(key) {
  const card = source.card(key);
  const node = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => node.querySelector(selector);
  node.dataset.id = card.id;
  part(".number").textContent = `#${commas(card.rank + 1)}`;
  part(".replacement").hidden = !card.replacement;
  part(".name bdi").textContent = card.name;
  part(".reason").textContent = card.reason;
  fillThumb(part(".own"), key);
  showPicture(part(".inset"), card.near[0]);
  part(".inset").alt = part(".inset").title = `Nearest seed ${data.noun}: ${source.card(card.near[0]).name}`;
  return node;
}

function setUpPicks() {
  const cards = byId("cards");
  let drawn = null; // the query that the cards are for
  let latest = 0;

  async function draw({ query, shown }) {
    for (const name of ["search", "filter", "sort"]) {
      if (byId(name).value !== query[name]) byId(name).value = query[name];
    }
    byId("reverse").setAttribute("aria-pressed", query.reverse);
    const same = drawn === JSON.stringify(query);
    const start = same ? Math.min(cards.children.length, shown) : 0;
    const turn = ++latest;
    if (same && cards.children.length === shown) return;
    const { keys, total } = await source.picks(query, start, shown);
    if (turn !== latest) return;
    drawn = JSON.stringify(query);
    for (const old of [...cards.children].slice(start)) old.remove();
    cards.append(...keys.map(pickCard));
    for (const node of cards.children) {
      const score = source.card(node.querySelector(".own").dataset.image).scores[query.sort];
      node.querySelector(".score").textContent = score === undefined ? "" : `${query.sort} ${score.toFixed(3)}`;
    }
    showDecisions();
    byId("more").hidden = cards.children.length >= total;
    byId("matches").textContent = total ? `${commas(cards.children.length)} of ${commas(total)}` : "No pick fits";
  }

  const ask = (changes) => view.change({ query: { ...view.state.query, ...changes }, shown: PAGE_OF_PICKS });
  byId("search").addEventListener("input", (event) => ask({ search: event.target.value }));
  for (const name of ["filter", "sort"]) {
    byId(name).addEventListener("change", (event) => ask({ [name]: event.target.value }));
  }
  byId("reverse").addEventListener("click", () => ask({ reverse: !view.state.query.reverse }));
  byId("more").addEventListener("click", async () => {
    const before = cards.children.length;
    await view.change({ shown: before + Math.max(before, 3 * PAGE_OF_PICKS) });
    cards.children[before]?.querySelector(".own").focus();
  });
  // The browser scrolls only the focused button into view, and not the rest of its card.
  cards.addEventListener("focusin", ({ target }) => {
    if (target.matches(":focus-visible")) target.closest(".pick").scrollIntoView({ block: "nearest" });
  });
  view.subscribe(draw);
  // Whatever is scrolled into view stays clear of the bar, and so does the pick whose veto brought the bar up.
  new ResizeObserver(([{ target: bar }]) => {
    document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
    document.querySelector(".pick:has(:focus-visible)")?.scrollIntoView({ block: "nearest" });
  }).observe(document.querySelector(".docked"));
  // The list of vetoed picks follows the decisions, though under an open picture only once that moves or closes.
  decisions.subscribe(() => {
    if (view.state.query.filter !== "vetoed") return;
    drawn = null;
    if (!view.state.viewer) draw(view.state);
  });
}
