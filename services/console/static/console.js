// What clicks and keys do. Pages ask for it with `data-` attributes.

import { bodyOf, call, headersOf, labelOf, renewKey, send, valueOf } from "./calls.js";
import { go, refresh } from "./page.js";
import { clearErrors, inWords, make, showError, toast } from "./words.js";

// `act` returns the API's reply, or nothing if the user has yet to agree.
async function perform(source, act) {
  if (source.ariaBusy) return;
  source.ariaBusy = "true";
  clearErrors(source);
  source.closest(".menu")?.removeAttribute("open");
  let leaving = false;
  try {
    const reply = await act();
    if (!reply) return;
    const { then } = source.dataset;
    if (then === "show") return showToken(source, reply.token);
    if (then) {
      leaving = true;
      return location.assign(then.replace(/\{(\w+)\}/g, (_, name) => reply[name]));
    }
    toast(inWords(reply, source));
    renewKey(source);
    source.reset?.();
    source.closest("dialog")?.close();
    await refresh();
  } catch (error) {
    showError(source, error);
    // The page has changed what this sends since an answer was lost.
    if (error.code === "idempotency_key_reused") renewKey(source);
    if (error.code === "precondition_failed" && !source.matches("form")) refresh();
  } finally {
    if (!leaving) source.ariaBusy = null;
  }
}

function showToken(form, token) {
  const lost = "It was created, but the answer was lost. Revoke it, and create another.";
  form.querySelector("output").replaceChildren(make("p", token ? "Copy it now. It is not shown again." : lost), make("pre", token ?? ""));
  form.querySelector(".primary").hidden = true;
}

// The server words the question or the preview, since only it knows the names and the counts.
async function submit(form, pressed) {
  const { ask, previews } = form.dataset;
  const headers = headersOf(form);
  if (previews && !form.querySelector("[data-ready]")) {
    form.querySelector("[data-preview]").innerHTML = (await send(form, previews)).content;
    return;
  }
  const question = ask ? (await send(form, ask, pressed)).content : pressed?.dataset.confirm;
  if (!question || confirm(question)) return send(form, form.dataset.call, pressed, headers);
}

async function showStep(form, number) {
  const steps = [...form.querySelectorAll("fieldset[data-page]")];
  const now = steps.findIndex((step) => !step.hidden);
  if (number > now && ![...steps[now].elements].every((input) => input.reportValidity())) return;
  clearErrors(form);
  if (number === steps.length - 1) {
    try {
      await fillConfirmation(form);
    } catch (error) {
      return showError(form, error);
    }
  }
  steps.forEach((step, index) => (step.hidden = index !== number));
  steps[number].querySelector("input:not([type=hidden]), select, .primary").focus();
}

async function fillConfirmation(form) {
  const filled = [...form.elements].filter((each) => each.labels?.length && (each.type === "checkbox" ? each.checked : each.value));
  const beside = (each) => each.parentElement.matches(".pair") ? ` ${each.nextElementSibling.selectedOptions?.[0].text ?? each.nextElementSibling.value}` : "";
  const facts = filled.map((each) => make("div", make("dt", labelOf(each)), make("dd", each.type === "checkbox" ? "yes" : each.value + beside(each))));
  form.querySelector("[data-summary]").replaceChildren(...facts);
  const rule = form.querySelectorAll("[data-previewed] :is(input, select)");
  if (rule.length) {
    const created = form.dataset.created ? [{ name: "created", value: form.dataset.created, dataset: {} }] : [];
    const { description, times, warnings } = await call("POST triggers/preview", bodyOf([...rule, ...created]));
    const firings = times.map((time) => make("li", time.replace("T", " ")));
    const notices = warnings.map((line) => Object.assign(make("p", line), { className: "notice" }));
    form.querySelector("[data-preview]").replaceChildren(make("h2", description), ...notices, make("p", "Its next firings:"), make("ul", ...firings));
  }
}

// A filter that is refused keeps its form, and the error stands beside its field.
async function filter(form, query) {
  clearErrors(form);
  const response = await fetch(`?${query}`, { headers: { Accept: "application/json" } }).catch(() => null);
  const problem = [404, 422].includes(response?.status) && (await response.json().catch(() => null));
  if (problem) showError(form, problem);
  else location.search = query;
}

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(event.target)) menu.open = false;
  const element = event.target.closest("button, a");
  if (!element) return;
  const { dataset } = element;
  if (dataset.call) {
    // A page changes under a double click, and the second would undo the first or hit another row.
    const agreed = () => event.detail < 2 && (!dataset.confirm || confirm(dataset.confirm));
    perform(element, () => agreed() && call(dataset.call, dataset.body, headersOf(element)));
  } else if ("opens" in dataset) element.nextElementSibling.showModal();
  else if ("closes" in dataset) element.closest("dialog").close();
  else if (element.form && event.detail > 1) event.preventDefault();
  else if (dataset.step) showStep(element.form, Number(dataset.step));
  else if ("soft" in dataset && !event.metaKey && !event.ctrlKey) {
    event.preventDefault();
    go(element.href);
  }
});

document.addEventListener("close", ({ target }) => {
  const form = target.querySelector("form");
  form.reset();
  renewKey(form);
  clearErrors(form);
  form.querySelector("[data-preview]")?.replaceChildren();
  form.querySelector(".primary").hidden = false;
  refresh();
}, true);

document.addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  const next = form.querySelector("fieldset:not([hidden]) .primary[data-step]");
  if (next) return next.click();
  if (form.dataset.call) return perform(form, () => submit(form, event.submitter));
  const filled = [...form.elements].filter((input) => input.name && (input.type === "checkbox" ? input.checked : valueOf(input)));
  filter(form, new URLSearchParams(filled.map((input) => [input.name, valueOf(input)])));
});

document.addEventListener("input", ({ target }) => {
  if (!target.form) return;
  renewKey(target.form);
  target.form.querySelector("[data-ready]")?.remove();
  if (target.type === "file") target.form.querySelector("[data-preview]")?.replaceChildren();
});

document.addEventListener("change", async ({ target }) => {
  if (target.dataset.call) {
    await perform(target, () => call(target.dataset.call, bodyOf([target])));
    target.selectedIndex = [...target.options].findIndex((each) => each.defaultSelected);
  } else if (target.matches(".filters select[name]") && target.form.checkValidity()) target.form.requestSubmit();
  else if (target.matches("[data-ticks]")) {
    for (const box of target.closest("table").querySelectorAll("[form=bulk]")) box.checked = target.checked;
  } else if (target.closest("[data-reloads]")) {
    const address = new URL(location);
    address.searchParams.set(target.name, target.value);
    go(address);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (event.target.closest("dialog") || event.target.matches("input:not([type=checkbox]), textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = [...document.querySelectorAll("main tr:not(.group)")].filter((row) => row.querySelector("a"));
  const row = event.target.closest("tr");
  const step = { j: 1, k: -1 }[event.key];
  if (step) {
    const next = rows[rows.indexOf(row) + step];
    (next?.querySelector("[data-row]") ?? next?.querySelector("a"))?.focus();
  } else if (event.key === "x") row?.querySelector("[type=checkbox]")?.click();
  else if (event.key === "+" || event.key === "-") row?.querySelector("a.toggle")?.click();
  else if (event.key === "/") {
    event.preventDefault();
    document.querySelector(".filters input, [role=search] input")?.focus();
  }
});

// The link that `anabranch dev` prints has its token after the #, which no server and no log sees.
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
const byToken = document.getElementById("by-token");
if (linked && byToken) {
  history.replaceState(null, "", location.pathname + location.search);
  byToken.parentElement.open = true;
  byToken.elements.token.value = linked;
  byToken.requestSubmit();
}
