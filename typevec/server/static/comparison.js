// A row of the input beside an entity, with what differs marked.
import { differing, marked, sharesWords } from "./differences.js";
import { $, counted, fill, h } from "./dom.js";
import { attributeValue, fact } from "./entities.js";

const OTHER_ATTRIBUTES = 6;

// The entity's name or alias that is most like the row's
const likest = ({ name, aliases }, mention) =>
  [name, ...aliases].reduce((best, own) => (differing(own, mention) < differing(best, mention) ? own : best));

function agreement(cell, value) {
  const isSame = !differing(cell, value) || cell.split("|").some((a) => value.split("|").some((b) => !differing(a, b)));
  const hasWords = /\p{L}/u.test(value);
  const [kind, sign, ariaLabel] = isSame
    ? ["same", " ✓", "the same"]
    : hasWords && sharesWords(cell, value)
      ? ["partly", " ≈", "partly the same"]
      : ["other", " ≠", "differs"];
  return h(`span.${kind}`, { role: "img", ariaLabel }, sign);
}

export function drawRow(row, entity) {
  const theirs = (cell) => entity?.attributes[cell.attribute];
  const note = [row.id && `${row.is_name ? "Row" : "Document"} ${row.id}`, row.rows > 1 && `one decision covers ${counted(row.rows, "equal row")}`];
  $("row-note").textContent = note.filter(Boolean).join(" · ");
  fill($("name"), marked(row.mention, entity && likest(entity, row.mention)));
  fill($("context"), row.is_name ? row.after : [row.before, h("b", row.mention), row.after]);
  fill($("cells"), row.cells.map((cell) => fact(cell.column, marked(cell.value, theirs(cell)) || h("span.muted", "empty"))));
  $("row").scrollTop = ($("context").querySelector("b")?.offsetTop ?? 0) - 0.7 * $("row").clientHeight;
}

export function entityBeside(row, entity, title) {
  const paired = row.cells.filter((cell) => cell.attribute);
  const compared = paired.map(({ attribute, value: ours }) => {
    const value = entity.attributes[attribute];
    if (!value || !ours) return fact(attribute, value ?? h("span.muted", "empty"));
    return fact(attribute, marked(value, ours), agreement(ours, value));
  });
  const others = Object.entries(entity.attributes).filter(([name]) => !paired.some((cell) => cell.attribute === name));
  const aside = (name, value) => Object.assign(fact(name, value), { className: paired.length ? "aside" : "" });
  const alias = likest(entity, row.mention);
  return [
    h("div", title(marked(entity.name, row.mention)), alias !== entity.name && [h("small", " also "), marked(alias, row.mention)]),
    entity.description && h("p.description", entity.description),
    h(
      "dl.facts",
      compared,
      others.slice(0, OTHER_ATTRIBUTES).map(([name, value]) => aside(name, attributeValue(name, value))),
      entity.id !== entity.name && aside("id", entity.id),
    ),
  ];
}
