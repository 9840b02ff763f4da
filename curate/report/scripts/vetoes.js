// The veto buttons, and the bar that saves the list for `curate select --reject`.

function showDecisions() {
  byId("viewer-veto").hidden = !byId("viewer").dataset.id;
  for (const button of all("[data-id] .veto")) {
    button.dataset.veto = button.closest("[data-id]").dataset.id;
    const vetoed = decisions.get(button.dataset.veto) === VETO;
    button.setAttribute("aria-pressed", vetoed);
    button.textContent = vetoed ? "Vetoed" : "Veto";
    button.title = vetoed ? "Press again to keep this pick" : "Turn this pick down";
  }
}

// Named after its content: a browser would rename a second vetoes.txt, and the command would read the first.
function vetoFileName(ids) {
  const mixed = ids.reduce((sum, id) => sum ^ parseInt(id.slice(0, 6), 16), 0);
  return `vetoes-${mixed.toString(16).padStart(6, "0")}.txt`;
}

function setUpDecisions() {
  const bar = byId("veto");
  let saved = null;

  function draw() {
    const ids = decisions.having(VETO);
    const warning = decisions.kept ? "" : " This browser will forget them with the page.";
    bar.hidden = !ids.length && !decisions.undoing.length;
    byId("vetoed").textContent = ids.length ? `${commas(ids.length)} vetoed.${warning}` : "Nothing is vetoed.";
    byId("undo").disabled = !decisions.undoing.length;
    byId("restore").disabled = byId("save").disabled = !ids.length;
    byId("to-save").hidden = !ids.length || saved === vetoFileName(ids);
    byId("to-run").hidden = saved !== vetoFileName(ids);
    byId("veto-file").textContent = saved;
    showDecisions();
  }

  onClick("[data-veto]", ({ dataset: { veto: id } }) => decisions.set([[id, decisions.get(id) === VETO ? null : VETO]]));
  byId("undo").addEventListener("click", () => decisions.undo());
  byId("restore").addEventListener("click", async () => {
    await decisions.set(decisions.having(VETO).map((id) => [id, null]));
    byId("undo").focus();
  });
  byId("save").addEventListener("click", () => {
    const ids = decisions.having(VETO);
    const list = new Blob(ids.map((id) => `${id}\n`), { type: "text/plain" });
    saved = vetoFileName(ids);
    element("a", { href: URL.createObjectURL(list), download: saved }).click();
    draw();
  });
  viewer.shortcuts.v = () => byId("viewer-veto").hidden || byId("viewer-veto").click();
  decisions.subscribe(draw);
}
