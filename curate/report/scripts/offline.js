// The source of the offline page: picks and pictures lie in the file, and decisions in the browser.
// The other scripts reach all three through `source` alone.

const data = JSON.parse(byId("data").textContent);

const source = {
  // The card of the image with this key; gallery.py describes it. It is asked only for keys that are in the markup,
  // that `picks` has given, or that another card names.
  card: (key) => data.images[key],

  // The address of an image's picture, or null. With `whole`, a boxed image is not cut to its box.
  picture(key, { whole = false } = {}) {
    const picture = (whole && data.pictures[`${key}/whole`]) || data.pictures[key];
    return picture ? `data:image/webp;base64,${picture}` : null;
  },

  // The keys from `start` to `end` among the picks that fit a query, and how many fit.
  async picks({ search, filter, sort, reverse }, start, end) {
    const place = (card) => (sort === "rank" ? card.rank : -(card.scores[sort] ?? -Number.MAX_VALUE));
    const [fitsFilter, fitsSearch] = [filterTest(filter), searchTest(search)];
    const keys = data.picks
      .filter((key) => fitsFilter(data.images[key]) && fitsSearch(data.images[key]))
      .sort((a, b) => place(data.images[a]) - place(data.images[b]));
    if (reverse) keys.reverse();
    return { keys: keys.slice(start, end), total: keys.length };
  },

  // The run folder for commands: where the page lies now, so that a copy's commands never change the original.
  folder: (() => {
    if (location.protocol !== "file:" || !location.pathname.endsWith("/report.html")) return null;
    try {
      const path = decodeURIComponent(location.pathname).slice(0, -"/report.html".length);
      return location.host ? `//${location.host}${path}` : path.replace(/^\/(?=[A-Za-z]:)/, "");
    } catch {
      return null; // a name that is not UTF-8
    }
  })(),

  // Each decision is an item of its own, so that one tab never writes over what another has decided.
  decisions: {
    prefix: `curate ${JSON.stringify([location.pathname, data.root])} `,
    loaded: false,
    async load() {
      const items = Object.entries(localStorage).filter(([name]) => name.startsWith(this.prefix));
      const pairs = items.map(([name, decision]) => [name.slice(this.prefix.length), decision]);
      const isPick = ([id]) => data.images[`pool/${id}`]?.rank !== undefined;
      // A veto that the run has taken over is done with. Only a page that was just opened is sure to be current.
      if (!this.loaded) await this.save(pairs.filter((pair) => !isPick(pair)).map(([id]) => [id, null]));
      this.loaded = true;
      return pairs.filter(isPick);
    },
    async save(changes) {
      for (const [id, decision] of changes) {
        if (decision) localStorage.setItem(this.prefix + id, decision);
        else localStorage.removeItem(this.prefix + id);
      }
    },
    watch(changed) {
      for (const event of ["storage", "focus", "pageshow"]) addEventListener(event, changed);
    },
  },
};

function filterTest(filter) {
  const rare = new Set(data.rare);
  const tests = {
    all: () => true,
    rare: (card) => rare.has(card.concept),
    unrelated: (card) => card.concept === null,
    replacements: (card) => card.replacement,
    vetoed: (card) => decisions.get(card.id) === VETO,
  };
  if (filter.startsWith("words:")) return (card) => `words:${card.words ?? ""}` === filter;
  return tests[filter] ?? ((card) => card.concept === Number(filter));
}

// A concept's name must match to the end of a number, so that "Concept 1" does not find Concept 10.
function searchTest(search) {
  const plain = (text) => text.normalize("NFKC").toLowerCase().replace(/[\s_]+/g, " ");
  const text = plain(search).trim();
  const escaped = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const inConcept = new RegExp(escaped.replace(/^(?=\d)/, "(?<!\\d)").replace(/\d$/, "$&(?!\\d)"));
  return (card) =>
    plain(card.name).includes(text) ||
    plain(card.text ?? "").includes(text) ||
    (text.length >= 6 && card.id.startsWith(text)) ||
    inConcept.test(plain(data.concept_names[card.concept] ?? ""));
}
