import { address, ask, complain, download, insist, latest, pause } from "./api.js";
import { effects, nameOf, ruleInWords, toml } from "./corrections.js";
import { $, band, button, counted, fill, h, keepingFocus, once, percent, stored, track } from "./dom.js";
import { facts, openEntity, shareRow } from "./entities.js";
import { largestFirst, reasons } from "./reasons.js";

const CANDIDATES = 50;
const AT_FIRST = 4;
const TYPES = 12;
const ANSWERS_KEPT = 40;

// What the user has made. `mentions` is null until they are found, and `at` is the chosen one's start.
const work = { draft: "", text: "", mentions: null, at: 0, corrections: [], ...stored("explorer") };
// What is on the screen, which lags behind while the server works.
let shown = { text: "", results: [], corrections: [], without: [] };
let opened = null; // the candidate whose reasons are shown, if not the first
let showsAll = false;
let isWaiting = false;
const answers = new Map();
const entities = new Map();
const about = await insist("about");

const save = () => stored("explorer", work);
const chosen = () => shown.results.find((link) => link.start === work.at) ?? shown.results[0];
const spanOf = ({ start, end }) => ({ start, end });

async function explored(row, corrections, signal) {
  const body = { row, rules: toml(corrections) };
  const key = JSON.stringify(body);
  if (!answers.has(key)) {
    answers.set(key, await insist(address("explore", { top: CANDIDATES }), { method: "POST", body, signal }));
    if (answers.size > ANSWERS_KEPT) answers.delete(answers.keys().next().value);
  }
  signal.throwIfAborted();
  return answers.get(key);
}

const refresh = latest(async (signal) => {
  const { text, corrections } = work;
  save();
  complain("");
  isWaiting = true;
  drawState();
  try {
    // Found names are sent again as marked ones, so that a later change is the only difference.
    work.mentions ??= text.trim() ? (await explored({ text }, [], signal)).map(spanOf) : [];
    save();
    const row = { text, mentions: work.mentions };
    shown = { text, corrections, results: await explored(row, corrections, signal), without: [], isCurrent: true };
    isWaiting = false;
    draw();
    for (const own of corrections.toReversed()) {
      const others = corrections.filter((other) => other !== own);
      shown.without[corrections.indexOf(own)] = await explored(row, others, signal);
      keepingFocus(drawCorrections, "trial-title");
    }
  } catch (error) {
    if (signal.aborted) return;
    isWaiting = shown.isCurrent = false;
    draw();
    throw error;
  }
});

function drawState() {
  const isEdited = work.draft !== shown.text;
  const isStale = isWaiting || isEdited || !shown.isCurrent;
  for (const part of document.querySelectorAll(".result")) part.classList.toggle("stale", isStale);
  document.querySelector("main").ariaBusy = isWaiting;
  const found = shown.results.length ? counted(shown.results.length, "name") : "No name was found.";
  const old = shown.isCurrent ? "The text has changed. Find its names again." : "That failed, so these results are old.";
  $("status").textContent = isWaiting ? "Working…" : isStale ? old : found;
}

function draw() {
  keepingFocus(() => {
    const link = chosen();
    $("names").hidden = !shown.text.trim();
    $("link").hidden = $("typing").hidden = !link;
    drawText(link);
    drawCorrections();
    drawState();
    if (link) drawLink(link);
    if (link) drawTypes(link);
  }, document.activeElement.closest("section")?.querySelector("h2")?.id);
}

function drawText(current) {
  const characters = [...shown.text]; // typevec counts code points, and JavaScript UTF-16 units
  const parts = [];
  let end = 0;
  for (const link of shown.results) {
    const answer = link.candidates ? `: ${link.entity_name ?? "no entity"}, ${percent(link.confidence)}` : "";
    const properties = {
      id: `mention-${link.start}`,
      role: "button",
      tabIndex: link === current ? 0 : -1,
      ariaPressed: link === current,
      ariaLabel: link.mention + answer,
      title: link.mention + answer,
      onclick: () => choose(link),
    };
    const kind = link.entity ? band(link.confidence) : "nil";
    parts.push(characters.slice(end, link.start).join(""), h(`span.mention.${kind}`, properties, link.mention));
    end = link.end;
  }
  fill($("reading"), parts, characters.slice(end).join(""));
}

function choose(link) {
  [work.at, opened, showsAll] = [link.start, null, false];
  save();
  draw();
  $(`mention-${link.start}`).focus();
}

const describe = latest(async (signal, ids) => {
  const found = await insist(address("entities", ids.map((id) => ["id", id])), { signal });
  for (const id of ids) entities.set(id, found.find((entity) => entity.id === id));
  keepingFocus(() => chosen() && drawLink(chosen()), "answer");
});

function drawLink(link) {
  const { mention, entity_name, confidence, decided, candidates = [] } = link;
  const figure = link.candidates && h(`span.tag.${band(confidence)}`, decided ? "decided" : `${percent(confidence)} sure`);
  fill($("answer"), `“${mention}”`, link.candidates && ` → ${entity_name ?? "no entity"} `, figure);
  let note = link.entity ? "" : "Most likely it means something that the knowledge base lacks (NIL).";
  if (!link.candidates) note = "Start the server with --kb to link names.";
  $("answer-note").textContent = note;
  const listed = showsAll ? candidates : candidates.slice(0, AT_FIRST);
  const open = listed.find((own) => own.entity === opened) ?? listed[0];
  fill($("candidates"), listed.map((own, rank) => candidateView(own, rank, own === open && candidates)));
  $("more").hidden = candidates.length <= AT_FIRST;
  $("more").textContent = showsAll ? "Show fewer" : `Show all ${candidates.length} candidates`;
  const lacking = listed.map((own) => own.entity).filter((id) => !entities.has(id));
  if (lacking.length) describe(lacking);
}

// With `rivals`, its reasons are shown.
function candidateView(own, rank, rivals) {
  const entity = entities.get(own.entity);
  const label = `${own.entity_name} (${own.entity})`;
  const name = button(own.entity_name, () => entity && openEntity(entity), { id: `entity-${rank}`, ariaLabel: `Look up ${label}` }, "button.bare.title");
  const explain = () => {
    opened = own.entity;
    draw();
  };
  return h(
    rivals ? "li.candidate.selected" : "li.candidate",
    h(
      "div.head",
      h("span", name, own.entity !== own.entity_name && [" ", h("small", own.entity)]),
      track(0, own.confidence),
      h("span.figure", percent(own.confidence)),
      button("Why?", explain, { id: `why-${rank}`, ariaLabel: `Why ${label}?`, ariaExpanded: Boolean(rivals) }, "button.small"),
    ),
    entity?.description && h("p.description", entity.description),
    entity && facts(entity.attributes, 8),
    rivals && reasons(own, rivals),
  );
}

function drawTypes(link) {
  const same = shown.results.filter((other) => other.mention.toLowerCase() === link.mention.toLowerCase()).length;
  $("types-title").textContent = `Types of “${link.mention}”`;
  fill(
    $("types-note"),
    `What the model takes it for, from the text. A correction holds for every “${link.mention}”${same > 1 ? `, and this text has ${same}` : ""}.`,
    link.rules.length > 0 && ` Rules in force: ${link.rules.join("; ")}.`,
  );
  const rows = largestFirst(link.types).slice(0, TYPES).map(([type, p], rank) => {
    const more = { id: `wrong-${rank}`, ariaLabel: `“${link.mention}” is not ${type}` };
    return shareRow(type, p, percent(p), button("Wrong", () => correct(link, type, 0), more, "button.small"));
  });
  fill($("types"), rows);
}

function drawCorrections() {
  $("trial").hidden = !work.corrections.length;
  const items = work.corrections.map((own, place) => {
    const at = shown.corrections.indexOf(own);
    const undo = () => change(work.corrections.filter((other) => other !== own));
    const more = { id: `undo-${place}`, ariaLabel: `Undo: ${nameOf(own)}` };
    return h(
      "li",
      h("div.spread", h("strong", nameOf(own)), button("Undo", undo, more, "button.small")),
      at < 0 ? h("p.muted", "Not applied yet.") : effects(own, shown.results, shown.without[at], shown.text),
    );
  });
  fill($("corrections"), items);
}

function change(corrections) {
  work.corrections = corrections;
  keepingFocus(drawCorrections, corrections.length ? "trial-title" : "types-title");
  refresh();
}

function correct({ mention }, type, value, phrase = $("phrase").value.trim()) {
  const isOther = (own) => own.mention !== mention || own.phrase !== phrase || own.type !== type;
  change([...work.corrections.filter(isOther), { mention, phrase, type, value }]);
}

function start(text, mentions = null) {
  Object.assign(work, { draft: text, text, mentions, at: 0 });
  [$("text").value, opened, showsAll] = [text, null, false];
  refresh();
}

// `from` and `to` count UTF-16 units. It takes the place of the names that it overlaps.
function addMention(from, to) {
  const words = shown.text.slice(from, to);
  if (!words.trim() || work.text !== shown.text) return;
  const start = [...shown.text.slice(0, to - words.trimStart().length)].length;
  const end = start + [...words.trim()].length;
  const others = work.mentions.filter((own) => own.end <= start || own.start >= end);
  work.mentions = [...others, { start, end }].sort((a, b) => a.start - b.start);
  [work.at, opened, $("new-name").value] = [start, null, ""];
  getSelection().removeAllRanges();
  refresh();
}

function selected() {
  const selection = getSelection();
  const range = selection.rangeCount && selection.getRangeAt(0);
  if (!range || range.collapsed || !$("reading").contains(range.commonAncestorContainer)) return null;
  const before = new Range();
  before.setStart($("reading"), 0);
  before.setEnd(range.startContainer, range.startOffset);
  let [from, to] = [`${before}`.length, `${before}`.length + `${range}`.length];
  // A drag seldom starts and ends just at a word's edges.
  const isInWord = (at) => /^[\p{LC}\p{N}]{2}$/u.test(shown.text.slice(Math.max(0, at - 1), at + 1));
  while (isInWord(from)) from--;
  while (isInWord(to)) to++;
  return [from, to];
}

let touched = null; // on a phone, the selection is gone by the time that a button is pressed
document.onselectionchange = () => {
  if (selected()) $("new-name").value = shown.text.slice(...(touched = selected()));
};
$("reading").onmouseup = () => selected() && addMention(...selected());
$("reading").onkeydown = (event) => {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (!step || !chosen() || event.shiftKey || event.altKey) return;
  event.preventDefault();
  choose(shown.results.at((shown.results.indexOf(chosen()) + step) % shown.results.length));
};

const onSubmit = (id, act) =>
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
onSubmit("input", () => start($("text").value));
onSubmit("add-name", () => {
  const words = $("new-name").value.trim();
  if (touched && shown.text.slice(...touched).trim() === words) return addMention(...touched);
  const pattern = words.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const places = [...shown.text.matchAll(new RegExp(`(?<!\\p{LC})${pattern}(?!\\p{LC})`, "giu"))];
  const isNew = ({ index }) => !$(`mention-${[...shown.text.slice(0, index)].length}`);
  const place = places.find(isNew) ?? places[0];
  if (place) addMention(place.index, place.index + place[0].length);
  else complain(`The text does not hold “${words}”.`);
});
onSubmit("add-type", async () => {
  const [link, typed, phrase] = [chosen(), $("new-type").value.trim(), $("phrase").value.trim()];
  $("new-type").value = "";
  const near = await insist(address("types", { q: typed }));
  const type = near.find((name) => name.toLowerCase() === typed.toLowerCase());
  if (type) return correct(link, type, 1, phrase);
  complain(`The model has no type “${typed}”.${near.length ? ` It has ${near.slice(0, 5).join("; ")}.` : ""}`);
  $("new-type").value ||= typed;
});
$("new-type").oninput = latest(async (signal) => {
  await pause(signal);
  const names = await ask(address("types", { q: $("new-type").value }), { signal });
  fill($("type-names"), names.map((value) => h("option", { value })));
});
$("query").oninput = latest(async (signal) => {
  $("found").classList.add("stale");
  await pause(signal);
  const q = $("query").value.trim();
  const found = q ? await insist(address("entities", { q }), { signal }) : [];
  const items = found.map((entity) =>
    h(
      "li",
      button(entity.name, () => openEntity(entity), { ariaLabel: `${entity.name} (${entity.id})` }, "button.bare.title"),
      entity.id !== entity.name && [" ", h("small", entity.id)],
      entity.description && h("p.description", entity.description),
      facts(entity.attributes, 6),
    ),
  );
  fill($("found"), items, q && !found.length && h("li.muted", "Nothing has such a name or id."));
  $("found").classList.remove("stale");
});
$("text").oninput = () => {
  work.draft = $("text").value;
  save();
  drawState();
};
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("input").requestSubmit();
};
$("sample").onclick = () => start(about.sample.text, about.sample.mentions);
$("download").onclick = () => download("rules.toml", new Blob([toml(work.corrections)]));
$("more").onclick = () => {
  showsAll = !showsAll;
  draw();
};
$("remove-name").onclick = once(() => {
  work.mentions = work.mentions?.filter((own) => own.start !== chosen().start) ?? null;
  refresh();
});

const hasEntities = about.entities !== null;
$("look-up").hidden = $("legend").hidden = !hasEntities;
$("purpose").textContent = hasEntities
  ? `See which of this knowledge base's ${counted(about.entities, "entity", "entities")} each name in a text means, and why.`
  : "See what kind of thing each name in a text is. This server has no knowledge base to link to.";
$("server-rules").hidden = !about.rule_count;
fill(
  $("server-rules"),
  h("summary", `This server has ${counted(about.rule_count, "rule")} of its own`),
  h("ol.plain", about.rules.map((rule) => h("li", ruleInWords(rule)))),
  about.rule_count > about.rules.length && h("p.muted", `These are the first ${about.rules.length}.`),
);
if (stored("explorer")) {
  $("text").value = work.draft;
  refresh();
} else {
  $("sample").click();
}
