// The source of the served page: `curate review` gives picks and pictures, and keeps the answers in the run.
// offline.js describes the parts of `source`.

const data = JSON.parse(byId("data").textContent);
const BLOCK = 2 * PAGE_OF_PICKS; // picks a request
const POLL_MILLISECONDS = 2000;

async function ask(route, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(route, body && post).catch(() => {
    throw new Error("`curate review` has stopped. Start it again, and open the link that it prints.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

// The list of picks for the latest query. The server keeps it as it was when first asked for, so answers shift nothing.
const listing = {
  asked: null,
  blocks: new Map(), // promises, by number
  places: new Map(), // by key

  choose(query) {
    if (JSON.stringify(query) === JSON.stringify(this.asked?.query)) return;
    this.asked = { key: data.key, query, name: String(Math.random()) };
    this.blocks = new Map();
    this.places = new Map();
    ledger.exchange();
  },

  block(number) {
    const { asked, blocks, places } = this;
    const fetchBlock = async () => {
      const reply = await ask("picks", { ...asked, start: number * BLOCK, count: BLOCK });
      for (const [key, card] of Object.entries(reply.cards)) {
        // A seed image's card names only the neighbours that came with it.
        if ((card.near?.length ?? 0) >= (data.images[key]?.near?.length ?? 0)) data.images[key] = card;
      }
      reply.keys.forEach((key, place) => places.set(key, number * BLOCK + place));
      for (const [id, answer] of Object.entries(reply.answers)) if (!ledger.saved.has(id)) ledger.saved.set(id, answer);
      await ledger.changed();
      return reply;
    };
    if (!blocks.has(number)) {
      blocks.set(number, fetchBlock());
      blocks.get(number).catch(() => blocks.delete(number));
    }
    return blocks.get(number);
  },
};

// What the run holds, and what this tab has yet to send. One exchange is under way at a time, and takes all that waits.
const ledger = {
  // For each pick that the page has a card of, its answer or "".
  saved: new Map(Object.values(data.images).flatMap((card) => ("rank" in card ? [[card.id, ""]] : []))),
  unsaved: new Map(),
  standing: null, // the server's last reply
  failure: "",
  changed: async () => {},
  listeners: [],
  started: null, // the first exchange
  underWay: Promise.resolve(),
  following: null,

  exchange() {
    this.following ??= this.underWay = this.underWay.then(async () => {
      this.following = null;
      const sent = new Map(this.unsaved);
      const body = { key: data.key, ...listing.asked, answers: Object.fromEntries(sent), ids: [...this.saved.keys()] };
      try {
        this.standing = await ask("answers", body);
        this.failure = "";
        for (const [id, answer] of sent) {
          if (this.saved.has(id)) this.saved.set(id, answer);
          if (this.unsaved.get(id) === answer) this.unsaved.delete(id);
        }
        for (const [id, answer] of Object.entries(this.standing.answers)) this.saved.set(id, answer);
      } catch (error) {
        this.failure = error.message;
      }
      await this.changed();
      for (const listener of this.listeners) listener();
    });
    return this.following;
  },
};

const source = {
  card: (key) => data.images[key],

  picture(key, { whole = false } = {}) {
    return data.images[key].blank || ofTexts() ? null : `${whole ? "image" : "thumbnail"}/${key}`;
  },

  async picks(query, start, end) {
    listing.choose(query);
    const { asked } = listing;
    const first = Math.floor(start / BLOCK);
    const keys = [];
    let total = Infinity;
    for (let number = first; number * BLOCK < Math.min(end, total) && listing.asked === asked; number++) {
      const reply = await listing.block(number);
      keys.push(...reply.keys);
      total = reply.total;
    }
    return { keys: keys.slice(start - first * BLOCK, end - first * BLOCK), total };
  },

  folder: data.root.replaceAll("\\", "/"),

  decisions: {
    async load() {
      await ledger.started;
      return [...new Map([...ledger.saved, ...ledger.unsaved])].filter(([, answer]) => answer);
    },
    // It does not wait for the server, so the next key can follow at once. What fails is sent again.
    async save(changes) {
      for (const [id, answer] of changes) ledger.unsaved.set(id, answer ?? "");
      ledger.exchange();
    },
    watch(changed) {
      ledger.started = ledger.exchange().then(() => (ledger.changed = changed));
      setInterval(() => (!document.hidden || ledger.unsaved.size) && ledger.exchange(), POLL_MILLISECONDS);
      document.addEventListener("visibilitychange", () => ledger.exchange());
      addEventListener("beforeunload", (event) => ledger.unsaved.size && event.preventDefault());
    },
  },
};
