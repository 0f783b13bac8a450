// A correction is { mention, phrase, type, value }: a trial rule that sets one type.
import { counted, h, percent } from "./dom.js";

const LISTED = 6;
const quoted = (text) => JSON.stringify(text).replaceAll("\x7f", "\\u007f");

export const nameOf = ({ mention, phrase, type, value }) =>
  `“${mention}” is ${value ? "" : "not "}${type}${phrase ? `, in texts with “${phrase}”` : ""}`;

export const toml = (corrections) =>
  corrections
    .map((own) => {
      const context = own.phrase ? `context = [${quoted(own.phrase)}]\n` : "";
      const head = `[[rule]]\nname = ${quoted(nameOf(own))}\nmention = ${quoted(own.mention)}\n`;
      return `${head}${context}set = { ${quoted(own.type)} = ${own.value} }\n`;
    })
    .join("\n");

export function ruleInWords({ name, mention, context, set }) {
  const where = [mention && `for “${mention}”`, context.length > 0 && `in texts with “${context.join("” and “")}”`];
  const settings = Object.entries(set).map(([type, value]) => `${type} = ${value}`);
  return [h("strong", name), `: ${where.filter(Boolean).join(" ")}, sets ${settings.join(", ")}`];
}

const answerOf = (link) => `${link.entity_name ?? "no entity"} ${percent(link.confidence)}`;

// `without` are the results as they would be if this one correction were undone.
export function effects(correction, results, without, text) {
  const applies = (link) => link.rules.includes(nameOf(correction));
  const count = results.filter(applies).length;
  if (!count) {
    const isNamed = results.some((link) => link.mention.toLowerCase() === correction.mention.toLowerCase());
    const cause = isNamed ? `the text does not hold “${correction.phrase}”` : "that is not one of the names";
    return h("p.muted", `Does nothing here: ${cause}.`);
  }
  const reach = `Applies to ${counted(count, "name")} here.`;
  if (!without || !results[0].candidates) return h("p.muted", reach);
  const changes = results
    .map((link, at) => ({ link, old: without[at], isSwap: link.entity !== without[at].entity }))
    .filter(({ link, old, isSwap }) => isSwap || Math.abs(link.confidence - old.confidence) >= 0.015)
    .sort((a, b) => b.isSwap - a.isSwap);
  const characters = [...text];
  const lines = changes.slice(0, LISTED).map(({ link, old, isSwap }) => {
    const after = characters.slice(link.end, link.end + 18).join("");
    const change = isSwap ? [`${answerOf(old)} → `, h("mark", answerOf(link))] : `${answerOf(old)} → ${percent(link.confidence)}`;
    return h("li", h("span.muted", "“", h("b", link.mention), `${after}…” `), change);
  });
  const more = changes.length > LISTED && h("li.muted", `and ${changes.length - LISTED} more`);
  return [h("p.muted", `${reach} ${changes.length ? "It changes:" : "It changes no answer."}`), h("ul.plain", lines, more)];
}
