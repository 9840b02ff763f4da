// What the user has decided about picks, by id, with undo. `source.decisions` keeps it.

const VETO = "veto";

const decisions = {
  byId: new Map(),
  undoing: [], // for each change that this tab made, the change that takes it back
  listeners: [],
  kept: true, // false once saving has failed, as where a browser lets a local file store nothing

  get(id) {
    return this.byId.get(id) ?? null;
  },

  having(decision) {
    return [...this.byId.keys()].filter((id) => this.get(id) === decision).sort();
  },

  // `changes` holds pairs of an id and its decision; null takes a decision back.
  set(changes) {
    this.undoing.push(changes.map(([id]) => [id, this.get(id)]));
    return this.apply(changes);
  },

  undo() {
    return this.apply(this.undoing.pop() ?? []);
  },

  async apply(changes) {
    for (const [id, decision] of changes) {
      if (decision) this.byId.set(id, decision);
      else this.byId.delete(id);
    }
    await source.decisions.save(changes).catch(() => (this.kept = false));
    this.tell();
  },

  subscribe(listener) {
    this.listeners.push(listener);
    listener();
  },

  tell() {
    for (const listener of this.listeners) listener();
  },

  async start() {
    const load = async () => {
      if (!this.kept) return;
      const stored = new Map(await source.decisions.load().catch(() => this.byId));
      if (stored.size === this.byId.size && [...stored].every(([id, decision]) => this.get(id) === decision)) return;
      this.byId = stored;
      this.tell();
    };
    source.decisions.watch(load);
    await load();
  },
};
