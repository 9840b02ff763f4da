// What the user is looking at. It lies in the browser's history, so a reload, Back and Forward all restore it.

const PAGE_OF_PICKS = 24;
const ALL_PICKS = { search: "", filter: "all", sort: "rank", reverse: false };

const view = {
  // `unfolded` holds the ids of lists that show all their items. `viewer` is null while no picture is open.
  state: { query: ALL_PICKS, shown: PAGE_OF_PICKS, unfolded: [], viewer: null },
  listeners: [],

  // `draw` is called with the state now and after each change, and may be asynchronous.
  subscribe(draw) {
    this.listeners.push(draw);
    draw(this.state);
  },

  // With `step`, Back undoes the change.
  async change(changes, { step = false, address } = {}) {
    this.state = { ...this.state, ...changes };
    try {
      history[step ? "pushState" : "replaceState"]({ key: data.key, state: this.state }, "", address);
    } catch {} // browsers refuse very many changes in a row, as from a held arrow key
    await this.draw();
  },

  draw() {
    return Promise.all(this.listeners.map((draw) => draw(this.state)));
  },

  start() {
    const stored = () => (history.state?.key === data.key ? history.state.state : { viewer: null });
    this.change(stored());
    addEventListener("popstate", () => this.change(stored()));
  },
};
