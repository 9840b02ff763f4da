// Pictures on the page. In a run of texts, a span with the text stands for each.
// A thumb is a button with `data-image`, which opens the viewer.

const BLANK = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 1 1'/%3E";

const ofTexts = () => data.noun === "text";

function showPicture(image, key, options) {
  if (ofTexts()) {
    image.classList.add("sentence");
    Object.assign(image, { dir: "auto", textContent: source.card(key).text });
    return;
  }
  const address = source.picture(key, options);
  image.src = address ?? BLANK;
  image.alt = source.card(key).name;
  image.classList.toggle("missing", !address);
  image.onerror = () => {
    image.src = BLANK;
    image.classList.add("missing");
  };
}

function fillThumb(button, key) {
  const image = ofTexts() ? element("span") : element("img", { loading: "lazy" });
  showPicture(image, key);
  button.dataset.image = key;
  button.title = source.card(key).name;
  button.replaceChildren(image);
  return button;
}
