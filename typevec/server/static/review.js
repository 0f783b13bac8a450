import { address, ask, complain, download, insist, latest, pause } from "./api.js";
import { drawRow, entityBeside } from "./comparison.js";
import { $, band, button, counted, fill, h, keepingFocus, number, once, percent, stored, track } from "./dom.js";
import { openEntity } from "./entities.js";
import { reasons } from "./reasons.js";

const SLOW = 1000; // ms, after which a key is more likely impatience than typing ahead
const UNDOS_KEPT = 500;
const NONE = { id: null, name: "no entity" };

const about = await insist("about");
// A change is { case, gold, words }, with no `gold` if it takes a decision back.
const work = { view: "doubt", find: "", at: "", undos: [], unsaved: null, ...stored(about.review) };
let page = null;
let found = null; // a search's words and entities, which take the candidates' place
let selected = 0;
let explained = null;
let isReordered = false; // by a refit, so that the next row is the first again

const save = () => stored(about.review, work);
const say = (words) => ($("status").textContent = words);

// Actions run in order, each on the row that the last one left. A failure drops those that wait.
const actions = { last: Promise.resolve(), round: 0, isHeld: false };
function act(action, isAlwaysTaken = false) {
  if (actions.isHeld && !isAlwaysTaken) return say("That was not taken: the page is waiting for the server.");
  const { round } = actions;
  actions.last = actions.last.then(async () => {
    if (round !== actions.round && !isAlwaysTaken) return;
    const timer = setTimeout(() => hold(true), SLOW);
    try {
      await action();
    } catch (error) {
      actions.round++;
      complain(error.message, () => complain(""), "Close");
    }
    clearTimeout(timer);
    hold(false);
  });
}

function hold(isHeld) {
  actions.isHeld = $("work").ariaBusy = isHeld;
  $("work").classList.toggle("stale", isHeld);
}

const waiting = (words) => (error) => {
  actions.round++;
  hold(true);
  complain(`${error.message.replace(/[^.?]$/, "$&.")} ${words}`);
};

async function show(step = 0, at = work.at) {
  const before = page?.case?.case;
  if (step > 0 && isReordered) [at, isReordered] = ["", false];
  const asked = address("queue", { view: work.view, find: work.find, at, step });
  page = await insist(asked, {}, waiting("Your decisions are saved. The page goes on when the server is back."));
  work.at = page.case?.case ?? "";
  save();
  if (before !== work.at || step) {
    [found, explained, $("search").value] = [null, null, ""];
    if (document.activeElement === $("search")) $("name").focus();
    $("candidates").scrollTop = 0;
    scrollTo(0, 0);
  }
  selected = found ? selected : Math.max(0, choices().findIndex(({ id }) => id === answerOf(page.case)));
  draw();
  $("name").ariaLive = "polite";
}

const answerOf = (row) => ("gold" in row ? row.gold : row.entity);

function choices() {
  if (found || !page.case) return found?.entities ?? [];
  const { entity, gold, confidence, candidates } = page.case;
  const none = { ...NONE, confidence: entity === null ? confidence : null };
  return entity === null || gold === null ? [none, ...candidates] : candidates;
}

// The page stays on the row until the server has the change on its disk.
async function send(change, undos) {
  work.unsaved = { change, undos };
  save();
  const options = "gold" in change ? { method: "PUT", body: { gold: change.gold } } : { method: "DELETE" };
  try {
    await insist(`decisions/${about.review}/${change.case}`, options, waiting("Your last decision is not saved yet. The page keeps trying."));
    work.undos = undos.slice(-UNDOS_KEPT);
  } finally {
    work.unsaved = null;
    save();
  }
  complain("");
  say(change.words);
  await show(change.movesOn ? 1 : 0, change.case);
}

function decide(entity) {
  const row = page.case;
  if (!row || entity === undefined) return;
  const earlier = "gold" in row && { gold: row.gold };
  const undo = { case: row.case, ...earlier, words: `Undone: “${row.mention}” is as it was.` };
  const covers = row.rows > 1 ? `, in ${counted(row.rows, "row")}` : "";
  const change = entity
    ? { gold: entity.id, words: `Saved: “${row.mention}” → ${entity.name}${covers}.`, movesOn: work.view !== "decided" }
    : { words: `“${row.mention}” is open again.` };
  return send({ case: row.case, ...change }, [...work.undos, undo]);
}

const undo = () => (work.undos.length ? send(work.undos.at(-1), work.undos.slice(0, -1)) : say("There is nothing to undo in this tab."));
const numbered = () => choices().filter(({ id }) => id !== null);

function select(place) {
  selected = Math.max(0, Math.min(place, choices().length - 1));
  draw();
  const item = $("candidates").children[selected];
  item?.scrollIntoView({ block: "nearest" });
  if (item) say(`Selected: ${choices()[selected].name}`);
}

function draw() {
  keepingFocus(() => {
    drawProgress(page.progress);
    drawQueue();
    const row = page.case;
    const entity = choices()[selected];
    $("choices").hidden = !row;
    $("undo").ariaDisabled = !work.undos.length;
    $("accept").ariaDisabled = !entity;
    $("reject").ariaDisabled = $("skip").ariaDisabled = !row;
    $("accept").ariaLabel = `Accept ${entity?.name ?? ""}`;
    if (!row) return drawEnd();
    drawRow(row, entity?.id ? entity : null);
    if ("gold" in row) $("row-note").append(" ", h("span.tag.sure", "decided"), " ", button("Reopen", () => act(() => decide(null)), {}, "button.small"));
    const empty = found && !found.entities.length && h("li.candidate.muted", h("span"), "Nothing has such a name or id.");
    fill($("candidates"), choices().map((own, place) => choiceView(row, own, place)), empty);
    if ($("why").ariaPressed === "true" && !explained) explain();
  }, "name");
}

function drawEnd() {
  const isDone = page.progress.decided === page.progress.cases;
  const [title, words] =
    work.find || !isDone || work.view === "decided"
      ? ["No rows to show", "Change the list's view or its filter."]
      : ["Every row is decided", `Export the table, or give --decisions ${about.decisions} to typevec link.`];
  fill($("name"), title);
  fill($("context"), words);
  fill($("row-note"));
  fill($("cells"));
}

function choiceView(row, entity, place) {
  const { id, name, confidence } = entity;
  const digit = numbered().findIndex((own) => own.id === id) + 1;
  const label = id === null ? "Choose no entity" : `Choose ${name} (${id})`;
  const tag = id === row.gold ? h("span.tag.sure", "your decision") : id === row.entity && h("span.tag", "typevec's answer");
  const title = (words) => [button(words, () => openEntity(entity), { ariaLabel: `Look up ${name} (${id})` }, "button.bare.title"), " ", tag];
  const own = place === selected && $("why").ariaPressed === "true" && explained?.find((other) => other.entity === id);
  const none = () => [h("div", h("span.title", "No entity "), tag), h("p.description", "The catalogue lacks what this row means (NIL).")];
  return h(
    `li.candidate${place === selected ? ".selected" : ""}${confidence < 0.005 && !tag ? ".unlikely" : ""}`,
    { ariaCurrent: place === selected, onclick: (event) => event.target.closest("button, a") || `${getSelection()}` || select(place) },
    button(id === null ? "N" : digit < 10 ? digit : "✓", () => act(() => decide(entity)), { ariaLabel: label, title: label }),
    h("div", id === null ? none() : entityBeside(row, entity, title), own && reasons(own, explained)),
    typeof confidence === "number" && h("span.figure", percent(confidence), track(0, confidence)),
  );
}

function drawQueue() {
  const items = page.neighbours.map((own) => {
    const [kind, words] = "gold" in own ? ["sure", own.gold === own.entity ? "kept" : "changed"] : [band(own.confidence), percent(own.confidence)];
    const parts = [h("span.name", own.mention), own.rows > 1 && h("small", `×${number(own.rows)}`), h(`span.tag.${kind}`, words)];
    const isCurrent = own.case === work.at;
    return h("li", button(parts, () => act(() => show(0, own.case)), { ariaCurrent: isCurrent, title: own.mention }));
  });
  fill($("queue"), items);
  const current = $("queue").querySelector('[aria-current="true"]');
  if (current) $("queue").scrollTop = current.offsetTop - 3 * current.offsetHeight;
  $("listed").textContent = `${number(page.listed)} in this list`;
}

function drawProgress({ rows, rows_decided, decided, lately, changed_lately, doubtful, gone, refit }) {
  Object.assign($("bar"), { max: rows || 1, value: rows_decided });
  fill(
    $("progress"),
    h("strong", `${number(rows_decided)} of ${counted(rows, "row")} decided`),
    ` · ${number(doubtful)} doubtful to go`,
    lately > 1 && ` · ${changed_lately} of your last ${lately} decisions changed the answer`,
    gone > 0 && ` · ${counted(gone, "earlier decision")} named an entity that has gone`,
  );
  $("refit").ariaDisabled = refit.state === "running" || decided < refit.needs;
  const figures = `${percent(refit.accuracy_before)} before, and ${percent(refit.accuracy_after)} after by cross-validation`;
  $("refit-note").textContent = {
    running: `Refitting… ${percent(refit.done / rows)} of the rows are linked again. You can go on.`,
    failed: `The refit failed: ${refit.error}.`,
    done: `${refit.installed ? "Refitted, and the queue is in a new order" : "The refit was no better, so nothing has changed"}. Right on your ${refit.mentions} decisions: ${figures}.`,
  }[refit.state];
}

const followRefit = latest(async (signal) => {
  while (page.progress.refit.state === "running") {
    await pause(signal, 500);
    const { refit } = (await insist("queue", { signal, quietly: true })).progress;
    drawProgress(Object.assign(page.progress, { refit }));
  }
  // The row on the screen stays as it is, or a key meant for one answer might accept another.
  isReordered = page.progress.refit.installed;
});

const explain = latest(async (signal) => {
  const { at } = work;
  const candidates = await insist(`reasons/${at}`, { signal });
  if (at !== work.at) return;
  explained = candidates;
  draw();
});

const search = latest(async (signal) => {
  await pause(signal);
  const [q, at] = [$("search").value.trim(), work.at];
  if (q === (found?.q ?? "")) return;
  const entities = q && (await insist(address("entities", { q, top: 20 }), { signal }));
  if (at !== work.at) return;
  found = q ? { q, entities } : null;
  if (found) select(0);
  else act(show, true);
});

function toggleReasons() {
  $("why").ariaPressed = $("why").ariaPressed !== "true";
  draw();
}

const ACTIONS = {
  accept: () => decide(choices()[selected]),
  reject: () => decide(NONE),
  skip: () => show(1),
  back: () => show(-1),
  first: () => show(0, ""),
  down: () => select(selected + 1),
  up: () => select(selected - 1),
  why: toggleReasons,
  undo,
};
const KEYS = { enter: "accept", a: "accept", n: "reject", r: "reject", s: "skip", u: "undo", w: "why" };
Object.assign(KEYS, { home: "first", arrowright: "skip", arrowleft: "back", arrowdown: "down", arrowup: "up" });

document.onkeydown = (event) => {
  const { target, repeat, isComposing, altKey } = event;
  const hasControl = event.ctrlKey || event.metaKey;
  const key = hasControl ? { z: "u" }[event.key] : event.key.toLowerCase();
  if (!key || !page || isComposing || altKey || document.querySelector("dialog[open]")) return;
  if (target === $("search")) {
    if (key === "escape") $("name").focus();
    if (key === "escape") search((target.value = ""));
    // Enter takes a result only once the results are those of the words in the box.
    if (!["arrowdown", "arrowup", "enter"].includes(key) || target.value.trim() !== found?.q) return;
  } else if (target.matches("input, select")) {
    if (key === "escape" || key === "enter") $("name").focus();
    return;
  } else if (key === "enter" && target.matches("button, a")) {
    return repeat ? event.preventDefault() : undefined;
  }
  const action = /^[1-9]$/.test(key) ? () => decide(numbered()[key - 1]) : ACTIONS[KEYS[key]];
  if (action || key === "/") event.preventDefault();
  if (key === "/") $("search").focus();
  // A key that is held down must not decide rows that nobody has seen.
  if (action && (!repeat || key.startsWith("arrow"))) act(action);
};
// After a click, Enter should accept, and not press that button again.
document.addEventListener("click", ({ detail, target }) => {
  if (detail && target.closest("button") && !target.closest("dialog") && !document.querySelector("dialog[open]")) {
    $("name").focus({ preventScroll: true });
  }
});

for (const name of ["accept", "reject", "skip", "undo", "why", "first"]) $(name).onclick = once(() => act(ACTIONS[name]));
$("search").oninput = search;
const list = () => {
  Object.assign(work, { view: $("view").value, find: $("find").value });
  return show(0, "");
};
$("view").onchange = () => act(list, true);
$("find").oninput = latest(async (signal) => {
  await pause(signal);
  act(list, true);
});
$("refit").onclick = once(() =>
  act(async () => {
    const { decided, refit } = page.progress;
    if (decided < refit.needs) return say(`A refit needs ${refit.needs} decisions, and there are ${decided}.`);
    await ask("refit", { method: "POST" });
    drawProgress(Object.assign(page.progress, { refit: { state: "running", done: 0 } }));
    followRefit();
  }),
);

const exportAs = latest(async (signal, format) => {
  const name = `${about.input.replace(/\..*/, "").replace(/^[-*]?$/, "table")}.reviewed.${format}`;
  say(`Making ${name}…`);
  await actions.last;
  download(name, await ask(address("export", { format }), { signal, asFile: true }));
  say(`${name} is in your downloads.`);
});
const exports = about.formats.map((format, at) =>
  button(at ? `.${format}` : `Export .${format}`, () => exportAs(format), { ariaLabel: `Export .${format}` }, "button.small"),
);
fill($("exports"), exports);
onbeforeunload = (event) => void (work.unsaved && event.preventDefault());

[$("input").textContent, $("view").value, $("find").value] = [about.input, work.view, work.find];
document.title = `${about.input} · typevec review`;
say(`Which entity does the row mean? Each decision is saved at once to ${about.decisions}.`);
act(async () => {
  await show();
  if (page.progress.refit.state === "running") followRefit();
  if (work.unsaved) await send(work.unsaved.change, work.unsaved.undos);
});
