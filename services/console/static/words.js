// Says what a call did, or why it was refused, beside the thing that it is about.

import { labelOf, nameOf } from "./calls.js";

export const make = (tag, ...children) => {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
};

// Where the API's own message names an option, the console has a button or nothing.
const REASONS = {
  overtaken: "a later message with the same key has been handled (More has a retry that overwrites it)",
  already_retried: "a retry was asked for a moment ago, or has not begun yet",
  idempotency_key_reused: "an earlier try reached the server, so this one did nothing: see what that did before you try again",
  data_expired: "Kafka no longer has the message",
  no_scenario: "it has no code of its own to run again",
  resource_locked: "a robot has locked it",
  resource_not_found: "it is no longer there",
  queue_not_empty: "the queue has got unfinished resources since this page was shown",
};
const LEFT_OUT = { ...REASONS, precondition_failed: "changed in the meantime", no_receiver: "its receiver is retired" };

export function inWords(reply, source) {
  const n = (count) => count.toLocaleString();
  const left = Object.entries(reply.refused ?? {}).map(([code, count]) => ` ${n(count)} left out: ${LEFT_OUT[code] ?? code.replaceAll("_", " ")}.`).join("");
  const cleared = reply.newly_resolved ? ` ${n(reply.newly_resolved)} earlier failures resolved.` : "";
  if (source.dataset.done) return source.dataset.done.replace(/\{(\w+)\}/g, (_, name) => n(Array.isArray(reply[name]) ? reply[name].length : reply[name]));
  if ("retried" in reply) return `${n(reply.retried)} will run again.${left}${cleared}`;
  if ("changed" in reply) return `${reply.changed ? n(reply.changed) : "Nothing"} changed.${left}`;
  if ("job_ids" in reply) return reply.result === "started" ? `${n(reply.job_ids.length)} started.` : `Nothing started: ${reply.detail ?? reply.result}.`;
  if ("pipeline" in reply && "id" in reply) return reply.id ? "Its run has begun." : "Nothing started: no task can go on.";
  if (reply.items?.[0]?.duplicate) return "Nothing was added: the queue already has that reference.";
  return source.dataset.call.startsWith("DELETE") ? "Deleted." : "Saved.";
}

let timer;
export function toast(text, bad) {
  const element = Object.assign(document.getElementById("toast"), { textContent: text, className: bad ? "bad" : "" });
  clearTimeout(timer);
  timer = setTimeout(() => (element.textContent = ""), bad ? 15000 : 6000);
}

export function clearErrors(source) {
  source.querySelector("output")?.replaceChildren();
  for (const note of source.querySelectorAll(".field-error")) note.remove();
  for (const input of source.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
}

export function showError(source, error) {
  const inputs = [...source.querySelectorAll(".field [name]")];
  const named = (name) => inputs.find((input) => nameOf(input) === name);
  const ticking = (text) => text.replace(/give(?= `(\w+)`)/g, (give, name) => (named(name)?.type === "checkbox" ? "tick" : give));
  const plain = (text) => ticking(text).replace(/`([^`]+)`/g, (_, name) => `“${named(name) ? labelOf(named(name)) : name.replaceAll("_", " ")}”`);
  const sentence = (text) => plain(text).replace(/^./, (letter) => letter.toUpperCase()).replace(/(?<![.?])$/, ".");
  const general = [];
  for (const { input: own, path = [], message } of error.fields?.length ? error.fields : [{ message: REASONS[error.code] ?? error.message }]) {
    const mentioned = [...message.matchAll(/`(\w+)`|^params\.([^.:]+)/g)].map((match) => match[1] ?? match[2]);
    const input = own ?? [...path.slice(path.length > 1 ? 1 : 0).reverse(), ...mentioned].map(named).find(Boolean);
    if (!input?.closest(".field")) {
      general.push(sentence(message));
      continue;
    }
    input.ariaInvalid = "true";
    input.closest(".field").append(Object.assign(make("small", sentence(message)), { className: "field-error", role: "alert" }));
  }
  const first = source.querySelector("[aria-invalid]");
  for (const step of first ? source.querySelectorAll("fieldset[data-page]") : []) step.hidden = !step.contains(first);
  first?.closest("details")?.setAttribute("open", "");
  first?.focus();
  const output = source.querySelector("output");
  if (output) output.textContent = general.join(" ");
  else toast(general.join(" "), true);
}
