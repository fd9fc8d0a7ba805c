// Keeps the page current without disturbing what the reader is doing in it.

const REFRESH_MS = 1500;
let latest = 0;

const pad = (number) => String(number).padStart(2, "0");
const day = (time) => `${time.getFullYear()}-${pad(time.getMonth() + 1)}-${pad(time.getDate())}`;
const clock = (time) => `${pad(time.getHours())}:${pad(time.getMinutes())}:${pad(time.getSeconds())}`;

function localise(root) {
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    element.textContent = day(time) === day(new Date()) ? clock(time) : `${day(time)} ${clock(time)}`;
    element.title = time.toString();
  }
  for (const input of root.querySelectorAll(".filters [type=datetime-local]")) {
    const time = new Date(input.getAttribute("value"));
    if (!isNaN(time)) input.setAttribute("value", `${day(time)}T${clock(time).slice(0, 5)}`);
  }
}

// Nodes are kept where they can be, so that focus, ticks, typed text and open panels survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("dialog[open]")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    fresh.hasAttribute(name) ? old.setAttribute(name, fresh.getAttribute(name)) : old.removeAttribute(name);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  for (const [id, child] of byId) if (!wanted.has(id)) child.remove();
  let cursor = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const alike = cursor && !cursor.id && cursor.nodeName === child.nodeName ? cursor : null;
    const match = child.id ? byId.get(child.id) : alike;
    if (match && match === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(match ?? child, cursor);
    if (match) morph(match, child);
  }
  while (cursor) {
    const next = cursor.nextSibling;
    cursor.remove();
    cursor = next;
  }
}

export async function refresh() {
  const mine = ++latest;
  const response = await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null);
  if (response?.redirected) return location.assign(response.url);
  const text = response && response.status < 500 ? await response.text() : "";
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  document.getElementById("stale").hidden = Boolean(fresh);
  if (fresh && mine === latest) {
    localise(fresh);
    morph(document.querySelector("main"), fresh);
  }
}

export function go(address) {
  history.pushState(null, "", address);
  return refresh();
}

async function keepCurrent() {
  const began = performance.now();
  const busy = document.hidden || document.querySelector("dialog[open], .menu[open]") || !getSelection().isCollapsed;
  try {
    if (!busy && document.querySelector("main[data-live]")) await refresh();
  } finally {
    // A page that is dear to make is asked for less often.
    setTimeout(keepCurrent, Math.max(REFRESH_MS, 10 * Math.min(performance.now() - began, 1000)));
  }
}

localise(document);
addEventListener("popstate", refresh);
setTimeout(keepCurrent, REFRESH_MS);
