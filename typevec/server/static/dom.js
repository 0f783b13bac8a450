// Every text reaches a page as a text node, never as markup.
export const $ = (id) => document.getElementById(id);
export const present = (children) => children.flat(3).filter((child) => child || child === 0);
export const fill = (node, ...children) => node.replaceChildren(...present(children));

// `kind` is a tag with any classes, such as "p.muted". Properties come first, if there are any.
export function h(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  fill(node, ...children);
  return node;
}

// The second click of a double click would land on whatever has taken the button's place.
export const once = (act) => (event) => event.detail > 1 || act(event);
export const button = (label, act, more = {}, kind = "button") =>
  h(kind, { type: "button", onclick: once(act), ...more }, label);

export const number = (value) => Math.round(value).toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const percent = (p) => (p > 0.995 ? ">99%" : p < 0.005 ? "<1%" : `${Math.round(100 * p)}%`);
export const band = (p) => (p >= 0.8 ? "sure" : "doubtful");

export function track(from, to, kind = "fill") {
  const bar = h(`span.${kind}`);
  Object.assign(bar.style, { left: `${100 * from}%`, width: `${100 * (to - from)}%` });
  return h("span.track", { ariaHidden: true }, bar);
}

// Drawing replaces elements. The focus goes back to the one with the same id, or to `otherwise`.
export function keepingFocus(draw, otherwise) {
  const before = document.activeElement;
  draw();
  if (!before.isConnected) ($(before.id) ?? $(otherwise))?.focus({ preventScroll: true });
}

// A tab's own store: it outlasts a reload, and no user's text outlasts the tab.
export function stored(name, value) {
  try {
    if (value === undefined) return JSON.parse(sessionStorage.getItem(name));
    sessionStorage.setItem(name, JSON.stringify(value));
  } catch {
    return null; // storage is full, or turned off
  }
}
