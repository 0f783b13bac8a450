// How an entity is shown.
import { button, h, percent, track } from "./dom.js";

export function attributeValue(name, value) {
  if (name !== "url" || !/^https?:\/\/\S+$/i.test(value)) return value.replaceAll("|", " | ");
  return h("a", { href: value, target: "_blank", rel: "noreferrer" }, value);
}

export const fact = (name, ...value) => h("div", h("dt", name), h("dd", value));
export const facts = (attributes, most) =>
  h("dl.facts", Object.entries(attributes).slice(0, most).map(([name, value]) => fact(name, attributeValue(name, value))));

export const shareRow = (name, share, figure = percent(share), ...more) =>
  h("li.share", h("span.name", name), track(0, share), h("span.figure", figure), more);

export function openEntity({ id, name, description, aliases, attributes, types }) {
  const dialog = h(
    "dialog.entity",
    { ariaLabel: name, onclose: () => dialog.remove(), onclick: (event) => event.target === dialog && dialog.close() },
    h(
      "div",
      h("div.spread", h("h2", name), button("Close", () => dialog.close())),
      h("p.muted", "id ", h("code", id)),
      description && h("p", description),
      facts(attributes),
      aliases.length > 0 && h("p", h("span.muted", "Also called "), aliases.join(" · ")),
      types.length > 0 && [h("h3", "What the model takes it for"), h("ul.plain", types.map(([type, p]) => shareRow(type, p)))],
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
