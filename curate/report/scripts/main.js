// Starts the page.

decisions.start().then(() => {
  view.start();
  setUpSections();
  if (byId("cards")) {
    setUpDecisions();
    setUpPicks();
  }
  setUpViewer();
});
