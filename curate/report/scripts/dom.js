// Small helpers. Users' text reaches the page through textContent and attributes alone, never as markup.

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const commas = (number) => number.toLocaleString("en");

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Nodes of a name whose lines break after a slash or an underscore rather than within a word.
const breakable = (name) => name.split(/(?<=[/_])(?![/_])/).flatMap((piece) => [piece, element("wbr")]);

// Calls `handle` with the clicked element that fits `selector`, also if it is added later.
function onClick(selector, handle) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest(selector);
    if (target) handle(target, event);
  });
}
