// Why a candidate got its score: in words, as a chart of all its parts, and by the shared types.
import { h, track } from "./dom.js";
import { shareRow } from "./entities.js";

const PARTS = {
  name: "How the names compare",
  wording: "The catalogue's own wording",
  popularity: "How often the name means this",
  given: "The prior given with the candidate",
  context: "Its description's words nearby",
  types: "The kind of thing that the text suggests",
  document: "Fuller names in the same text",
  "type hint": "The type asked for",
  calibration: "What was learnt from your labels",
  "popularity column": "Its popularity among namesakes",
  "attribute nearby": "Its attributes named nearby",
  "look-alikes": "How easily the entities are confused",
  decision: "An earlier decision",
};

const partName = (key) => PARTS[key] ?? (key.startsWith("column ") ? `The column “${key.slice(7)}”` : key);
const lowered = (key) => partName(key).replace(/^./, (first) => first.toLowerCase());
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;
const total = (values) => values.reduce((sum, value) => sum + value, 0);
const scoreOf = (candidate) => total(Object.values(candidate.signals));

// An object would put a type such as "1984" first, whatever its value.
export const largestFirst = (shares) => Object.entries(shares).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));

// Against the best of the others, since a part that they all share decides nothing.
function inWords(own, all) {
  const rival = all.find((other) => other !== own);
  const isRival = rival && (scoreOf(rival) > 0 || scoreOf(own) > 0 || scoreOf(rival) > scoreOf(own));
  const theirs = isRival ? rival.signals : {};
  const gaps = Object.keys({ ...own.signals, ...theirs }).map((key) => [key, (own.signals[key] ?? 0) - (theirs[key] ?? 0)]);
  const lead = total(gaps.map(([, gap]) => gap));
  const main = gaps.filter(([, gap]) => gap * lead > 0).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const causes = main.filter(([, gap], at) => at < 2 && gap / main[0][1] > 0.3).map(([key, gap]) => `${lowered(key)} (by ${Math.abs(gap).toFixed(1)})`);
  const isNamesake = rival?.entity_name === own.entity_name;
  const other = isRival ? `${rival.entity_name}${isNamesake ? ` (${rival.entity})` : ""}` : "“no entity”";
  if (Math.abs(lead) < 0.05) return `Nothing tells it from ${other}.`;
  const standing = `${lead > 0 ? "Ahead of" : "Behind"} ${other}, mainly on ${causes.join(" and on ")}.`;
  return isRival && scoreOf(own) < 0 ? `${standing} Its score is under 0, so “no entity” is likelier.` : standing;
}

function chart(signals) {
  let sum = 0;
  // Each figure is the step between rounded sums, so that those on the screen add up.
  const steps = largestFirst(signals).map(([key, value]) => {
    const from = sum;
    sum += value;
    return { label: partName(key), from, to: sum, shown: (Math.round(10 * sum) - Math.round(10 * from)) / 10 };
  });
  const ends = [0, ...steps.map((step) => step.to)];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (value - low) / (high - low || 1);
  const line = ({ label, from, to, shown }, kind = to < from ? "against" : "for") => {
    const bar = track(place(Math.min(from, to)), place(Math.max(from, to)), kind);
    bar.style.setProperty("--zero", `${100 * place(0)}%`);
    return h(`li.share.${kind}-line`, h("span.name", label), bar, h("span.figure", signed(shown)));
  };
  const whole = { label: "Score (“no entity” scores 0)", from: 0, to: sum, shown: Math.round(10 * sum) / 10 };
  return h("ul.plain.chart", { ariaLabel: "The parts of the score" }, steps.map((step) => line(step)), line(whole, "total"));
}

function sharedTypes({ cosine, shared_types, other_types, signals }) {
  const shares = [...largestFirst(shared_types), ["all other types", Math.max(0, other_types)]];
  const most = Math.max(...shares.map(([, share]) => share));
  const isWeighed = "types" in signals;
  return h(
    "details",
    { open: isWeighed },
    h("summary", "Types that it shares with the name", !isWeighed && h("small", " (no part of this score)")),
    h("p.muted", `They add up to a likeness (cosine) of ${cosine.toFixed(2)}, out of 1.`),
    h("ul.plain.shared", shares.map(([type, share]) => shareRow(type, share / (most || 1), share.toFixed(2)))),
  );
}

export const reasons = (own, all) =>
  h("div.reasons", h("p.verdict", inWords(own, all)), chart(own.signals), own.cosine > 0 && sharedTypes(own));
