// Every text reaches the page as a text node, never as markup.
const $ = (id) => document.getElementById(id);
const state = { row: null, results: [], shown: 0, rules: [], asked: 0 };

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function button(label, onclick) {
  return Object.assign(element("button", "", label), { onclick });
}

function bar(name, value, ...more) {
  const fill = element("div", "fill");
  fill.style.width = `${100 * value}%`;
  const parts = [element("span", "name", name), element("div", "track", fill), value.toFixed(2)];
  return element("div", "bar", ...parts, ...more);
}

// An object would put a type such as "1984" first, whatever its probability.
const largestFirst = (shares) => Object.entries(shares).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
const quoted = (text) => JSON.stringify(text).replaceAll("\x7f", "\\u007f");

function toml(rules) {
  return rules
    .map(({ mention, phrase, set }) => {
      const settings = [...set].map(([type, value]) => `${quoted(type)} = ${value}`).join(", ");
      const context = phrase ? `context = [${quoted(phrase)}]\n` : "";
      return `[[rule]]\nmention = ${quoted(mention)}\n${context}set = { ${settings} }\n`;
    })
    .join("\n");
}

// The row and the rules are kept only if the server takes them.
async function explore(row, rules) {
  const asked = ++state.asked;
  try {
    const response = await fetch("explore", {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${$("key").value}` },
      body: JSON.stringify({ row, rules: toml(rules) }),
    });
    const body = await response.json();
    if (asked !== state.asked) return;
    if (response.status === 401) $("key-field").hidden = false;
    if (!response.ok) throw new Error(body.detail);
    Object.assign(state, { shown: row === state.row ? state.shown : 0, row, rules, results: body });
    $("error").textContent = body.length ? "" : "No name was found. Select a mention instead.";
    draw();
  } catch (error) {
    $("error").textContent = error.message;
  }
}

function setType(type, value) {
  const { mention } = state.results[state.shown];
  const phrase = $("phrase").value.trim();
  const same = state.rules.find((rule) => rule.mention === mention && rule.phrase === phrase);
  const rule = { mention, phrase, set: new Map(same?.set).set(type, value) };
  explore(state.row, [...state.rules.filter((other) => other !== same), rule]);
}

function candidateView({ entity_name, confidence, cosine, shared_types, signals }) {
  const list = (shares, digits) =>
    largestFirst(shares).slice(0, 6).map(([name, share]) => `${name} ${share.toFixed(digits)}`).join(", ");
  return element(
    "div",
    "candidate",
    bar(entity_name, confidence),
    element("p", "why", `Cosine ${cosine.toFixed(2)}: ${list(shared_types, 2)}`),
    element("p", "why", `Signals: ${list(signals, 1)}`),
  );
}

function draw() {
  const tabs = state.results.map(({ mention }, at) => {
    const tab = button(mention, () => {
      state.shown = at;
      draw();
    });
    tab.ariaPressed = at === state.shown;
    return tab;
  });
  $("mentions").replaceChildren(...tabs);
  drawRules();
  const result = state.results[state.shown];
  document.querySelector("main").hidden = !result;
  if (!result) return;
  const types = largestFirst(result.types);
  $("types").replaceChildren(...types.map(([type, p]) => bar(type, p, button("wrong", () => setType(type, 0)))));
  $("answer").textContent = result.candidates
    ? `${result.entity_name ?? "NIL"} (${result.confidence.toFixed(2)})`
    : "start the server with --kb";
  $("candidates").replaceChildren(...(result.candidates ?? []).map(candidateView));
}

function drawRules() {
  $("trial").hidden = !state.rules.length;
  const items = state.rules.map((rule) => {
    const settings = [...rule.set].map(([type, value]) => `${type} = ${value}`).join(", ");
    const where = rule.phrase ? ` near “${rule.phrase}”` : "";
    const remove = () => explore(state.row, state.rules.filter((other) => other !== rule));
    return element("li", "", `“${rule.mention}”${where}: ${settings}`, button("remove", remove));
  });
  $("rules").replaceChildren(...items);
  URL.revokeObjectURL($("download").href);
  $("download").href = URL.createObjectURL(new Blob([toml(state.rules)], { type: "application/toml" }));
}

function exploreSelection() {
  const { value, selectionStart, selectionEnd } = $("text");
  const chosen = value.slice(selectionStart, selectionEnd);
  if (!chosen.trim()) {
    $("error").textContent = "Select some words in the text first.";
    return;
  }
  // JavaScript counts UTF-16 units, and typevec counts code points.
  const start = [...value.slice(0, selectionEnd - chosen.trimStart().length)].length;
  explore({ text: value, start, end: start + [...chosen.trim()].length }, state.rules);
}

$("find").onclick = () => explore({ text: $("text").value }, state.rules);
$("selected").onclick = exploreSelection;
$("add").onsubmit = (event) => {
  event.preventDefault();
  setType($("new-type").value.trim(), 1);
};

const { device, precision, entities } = await (await fetch("health")).json();
$("about").textContent = `${entities?.toLocaleString() ?? "no"} entities, on ${device} in ${precision}`;
$("find").hidden = entities === null;
if (entities !== null && !state.asked) $("find").click();
