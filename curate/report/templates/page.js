"use strict";
// Users' text reaches the page through textContent and attributes alone, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const BLANK = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 1 1'/%3E";
const PAGE_OF_PICKS = 24;
const SCORES = [
  ["proximity", "Proximity", "how strongly it is tied to the seed set"],
  ["rarity", "Rarity", "how few seed images are like it"],
  ["seed_similarity", "Likeness", "its cosine to the nearest seed image"],
  ["ecle", "Hardness", "its contrastive loss over augmented views (ECLE)"],
  ["diversity", "Diversity", "its distance to the nearest image chosen before it"],
  ["gain", "Gain", "what it was worth when it was picked"],
].filter(([score]) => data.picks.some((pick) => pick[score] !== null));

function show(image, number) {
  const picture = data.pictures[number];
  image.src = picture ? `data:image/webp;base64,${picture}` : BLANK;
  image.classList.toggle("missing", !picture);
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function setUpMap(map) {
  const peek = byId("peek");
  map.addEventListener("pointerleave", () => (peek.hidden = true));
  map.addEventListener("pointerover", (event) => {
    peek.hidden = !data.pictures[event.target.dataset.peek];
    if (peek.hidden) return;
    show(peek, event.target.dataset.peek);
    peek.style.left = `${Math.min(event.clientX + 12, innerWidth - 150)}px`;
    peek.style.top = `${Math.max(event.clientY - 140, 0)}px`;
  });
}

// Unticked ids outlast a reload, where the browser allows a local file to store anything.
class Vetoes extends Set {
  constructor() {
    super();
    try {
      for (const id of JSON.parse(localStorage.getItem(`curate-${data.key}`)) ?? []) this.add(id);
    } catch {}
    this.changed();
  }

  // Named after its content: a browser would rename a second vetoes.txt, and the command would read the first.
  get file() {
    const mixed = [...this].reduce((sum, id) => sum ^ parseInt(id.slice(0, 6), 16), 0);
    return `vetoes-${mixed.toString(16).padStart(6, "0")}.txt`;
  }

  changed() {
    byId("veto").hidden = !this.size;
    byId("vetoed").textContent = `${this.size.toLocaleString("en")} unticked.`;
    byId("command").textContent = `${data.command} --reject ~/Downloads/${this.file}`;
    try {
      localStorage.setItem(`curate-${data.key}`, JSON.stringify([...this]));
    } catch {}
  }

  save() {
    const list = new Blob([...this].map((id) => `${id}\n`), { type: "text/plain" });
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(list), download: this.file }).click();
  }
}

function card(pick, vetoes) {
  const node = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => node.querySelector(selector);
  node.dataset.id = pick.id;
  part(".rank").textContent = `#${pick.rank.toLocaleString("en")}`;
  part(".name").append(element("bdi", pick.name));
  part(".name").title = `${pick.name}\nid ${pick.id}`;
  part(".reason").textContent = pick.reason;
  part(".own").alt = pick.name;
  part(".of-seed").alt = part(".of-seed").title = `Nearest seed image: ${pick.seed.name}`;
  show(part(".own"), pick.picture);
  show(part(".of-seed"), pick.seed.picture);
  for (const [score, title] of SCORES) {
    const value = pick[score]?.toFixed(score === "gain" ? 3 : 2) ?? "–";
    part(".scores").append(element("span", title), element("b", value));
  }
  part("input").checked = !vetoes.has(pick.id);
  part("input").addEventListener("change", (event) => {
    if (event.target.checked) vetoes.delete(pick.id);
    else vetoes.add(pick.id);
    vetoes.changed();
  });
  return node;
}

function setUpPicks() {
  const vetoes = new Vetoes();
  const [cards, filter, sort, reverse] = ["cards", "filter", "sort", "reverse"].map(byId);
  let listed = [];

  function showMore(count) {
    const next = listed.slice(cards.children.length, cards.children.length + count);
    cards.append(...next.map((pick) => card(pick, vetoes)));
    byId("more").hidden = cards.children.length === listed.length;
    byId("matches").textContent = `${cards.children.length.toLocaleString("en")} of ${listed.length.toLocaleString("en")}`;
  }

  function refresh() {
    const text = byId("search").value.trim().toLowerCase();
    const fits = { all: () => true, unticked: (pick) => vetoes.has(pick.id) }[filter.value];
    const place = (pick) => (sort.value === "rank" ? pick.rank : -(pick[sort.value] ?? -Number.MAX_VALUE));
    listed = data.picks
      .filter(fits ?? ((pick) => pick.concept === Number(filter.value)))
      .filter((pick) => `${pick.name} ${pick.id} ${pick.reason}`.toLowerCase().includes(text))
      .sort((a, b) => place(a) - place(b));
    if (reverse.ariaPressed === "true") listed.reverse();
    cards.replaceChildren();
    showMore(PAGE_OF_PICKS);
  }

  sort.append(new Option("Rank", "rank"), ...SCORES.map(([score, title]) => new Option(title, score)));
  for (const [, title, meaning] of SCORES) byId("glossary").append(element("dt", title), element("dd", meaning));
  byId("search").addEventListener("input", refresh);
  for (const menu of [filter, sort]) menu.addEventListener("change", refresh);
  reverse.addEventListener("click", () => {
    reverse.ariaPressed = String(reverse.ariaPressed !== "true");
    refresh();
  });
  byId("more").addEventListener("click", () => showMore(Math.max(cards.children.length, 3 * PAGE_OF_PICKS)));
  byId("save").addEventListener("click", () => vetoes.save());
  byId("restore").addEventListener("click", () => {
    vetoes.clear();
    vetoes.changed();
    refresh();
  });
  for (const link of document.querySelectorAll("[data-concept]")) {
    link.addEventListener("click", () => {
      [filter.value, byId("search").value] = [link.dataset.concept, ""];
      refresh();
    });
  }
  refresh();
}

for (const image of document.querySelectorAll("[data-picture]")) show(image, image.dataset.picture);
if (byId("map")) setUpMap(byId("map"));
if (data.picks.length) setUpPicks();
