// Marks the words of one text that another lacks.
import { h } from "./dom.js";

const WORD = /([\p{L}\p{N}\p{M}]+)/u;
const JOINED = 3; // PS-LX 350 is PSLX350
const folded = (word) => word.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

// The pieces at odd places are words. A run is a few neighbouring words, joined.
function runs(text) {
  const pieces = text.split(WORD);
  const found = [];
  for (let first = 1; first < pieces.length; first += 2) {
    for (let last = first, joined = ""; last < Math.min(pieces.length, first + 2 * JOINED); last += 2) {
      found.push({ first, last, joined: (joined += folded(pieces[last])) });
    }
  }
  return { pieces, found };
}

function compared(text, other) {
  const theirs = new Set(runs(other).found.map((run) => run.joined));
  const { pieces, found } = runs(text);
  const differs = pieces.map((_, at) => at % 2 === 1);
  for (const { first, last, joined } of found) if (theirs.has(joined)) differs.fill(false, first, last + 1);
  return { pieces, differs };
}

export const differing = (one, other) =>
  [...compared(one, other).differs, ...compared(other, one).differs].filter(Boolean).length;

export const sharesWords = (one, other) => compared(one, other).differs.some((differs, at) => at % 2 && !differs);

export function marked(text, other) {
  if (!other) return text;
  const { pieces, differs } = compared(text, other);
  const parts = [];
  pieces.forEach((piece, at) => {
    const isMarked = differs[at] || Boolean(differs[at - 1] && differs[at + 1]);
    if (parts.at(-1)?.isMarked === isMarked) parts.at(-1).text += piece;
    else parts.push({ isMarked, text: piece });
  });
  return parts.map((part) => (part.isMarked ? h("mark", part.text) : part.text));
}
