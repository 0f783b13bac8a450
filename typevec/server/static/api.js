// Requests, and what a page shows while they wait or after they fail.
import { $, button, fill, h, stored } from "./dom.js";

const RETRY = 700; // ms
let key = stored("key") ?? "";
let asking = null;
let running = 0;

export function complain(message, act, label = "Try again") {
  fill($("error"), message && h("span", message), message && act && button(label, act));
}

function askForKey() {
  asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", id: "key", required: true, pattern: "[ -~]+" });
    const words = key ? "That API key is wrong." : "This server needs its API key.";
    const form = h("form", { method: "dialog" }, h("p", words), h("label", "API key ", input), h("button", "Go on"));
    const dialog = h("dialog", { ariaLabel: words }, form);
    dialog.onclose = () => {
      stored("key", (key = input.value.trim()));
      dialog.remove();
      asking = null;
      resolve();
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

async function send(path, { body, ...options }) {
  const used = key;
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers, body: body && JSON.stringify(body) });
  if (response.status !== 401) return { status: response.status, content: await response.blob() };
  if (key === used) await askForKey();
  return send(path, { body, ...options });
}

// An error's `status` is 0 if the server gave no answer. One of `isFinal` will not go away by itself.
export async function ask(path, { asFile, quietly, ...options } = {}) {
  document.body.classList.toggle("busy", (running += !quietly) > 0);
  const { status = 0, content } = await send(path, options).catch(() => ({}));
  document.body.classList.toggle("busy", (running -= !quietly) > 0);
  options.signal?.throwIfAborted();
  const isOk = status >= 200 && status < 300;
  if (isOk && asFile) return content;
  const answer = await new Response(content).json().catch(() => null);
  if (isOk) return answer;
  let message = `The server answered with error ${status}.`;
  if (typeof answer?.detail === "string") message = answer.detail[0].toUpperCase() + answer.detail.slice(1);
  if ([0, 502, 504].includes(status)) message = "The server does not answer. Is typevec still running?";
  throw Object.assign(new Error(message), { status, isFinal: status > 0 && status <= 500 && status !== 409 });
}

// Asks until the server answers, and says so meanwhile.
export async function insist(path, options = {}, onFailure = (error) => complain(`${error.message} Trying again…`)) {
  for (let said; ; ) {
    try {
      const answer = await ask(path, options);
      if (said) complain("");
      return answer;
    } catch (error) {
      if (error.isFinal || options.signal?.aborted) throw error;
      if (said !== error.message || !$("error").textContent) onFailure(error);
      said = error.message;
      await new Promise((resolve) => setTimeout(resolve, RETRY));
    }
  }
}

export const address = (path, values) => `${path}?${new URLSearchParams(values)}`;

// Each call of the result drops the call before it, and tells of a failure.
export function latest(work) {
  let controller;
  return async (...values) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    try {
      await work(signal, ...values);
    } catch (error) {
      if (!signal.aborted) complain(error.message);
    }
  };
}

export async function pause(signal, ms = 120) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  signal.throwIfAborted();
}

export function download(name, blob) {
  const link = h("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
