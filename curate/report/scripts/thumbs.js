// Pictures on the page. A thumb is a button with `data-image`, which opens the viewer.

const BLANK = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 1 1'/%3E";

function showPicture(image, key, options) {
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
  const image = element("img", { loading: "lazy" });
  showPicture(image, key);
  button.dataset.image = key;
  button.title = image.alt;
  button.replaceChildren(image);
  return button;
}
