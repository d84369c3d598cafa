// Every page works without this. It keeps pages current, and adds a few comforts.

const root = document.documentElement;
const LONGEST_PAUSE_SECONDS = 15;

/** @param {string} selector @param {ParentNode} within */
const all = (selector, within = document) =>
  [...within.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);

/** @param {number} seconds */
const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** @param {string} text */
const announce = (text) => all("#announcer")[0]?.replaceChildren(text);

/** Whether replacing it would take away what the visitor is using or reading. @param {HTMLElement} region */
function isInUse(region) {
  const selection = getSelection();
  const hasSelection = selection !== null && !selection.isCollapsed && selection.containsNode(region, true);
  const isScrolled = all("pre", region).some((text) => text.scrollTop > 0);
  return hasSelection || isScrolled || region.querySelector("details[open], :focus-visible") !== null;
}

/** Takes the live regions from a newer copy of the page. Returns whether any changed. @param {Document} newer */
function adopt(newer) {
  let hasChanged = false;
  for (const region of all("[data-live]")) {
    const next = newer.getElementById(region.id);
    if (!next || isInUse(region)) continue;
    if (next.dataset.source) region.dataset.source = next.dataset.source;
    if (next.textContent === region.textContent) continue;
    for (const row of all("tr[id]", next)) row.classList.toggle("arrived", !document.getElementById(row.id));
    region.replaceChildren(...next.childNodes);
    hasChanged = true;
  }
  return hasChanged;
}

/**
 * Asks for the page again and again, less often while nothing changes. A region with a source is answered only when
 * there is news.
 * @param {HTMLElement} leader
 */
async function keepCurrent(leader) {
  const pace = Number(leader.dataset.pace);
  const isWanted = () => !document.hidden && all('[data-follow][aria-pressed="false"]').length === 0;
  for (let pause = pace; ; ) {
    await sleep(pause);
    if (!isWanted()) continue;
    let isLively = false;
    try {
      const answer = await fetch(leader.dataset.source ?? location.href);
      if ([401, 403, 404].includes(answer.status)) return location.reload();
      if (answer.ok) {
        const newer = new DOMParser().parseFromString(await answer.text(), "text/html");
        isLively = (isWanted() && adopt(newer)) || "source" in leader.dataset;
      }
    } catch {
      // The server may be restarting.
    }
    pause = isLively ? pace : Math.min(pause * 1.3, LONGEST_PAUSE_SECONDS);
  }
}

/** A frame may not be allowed the clipboard. Then the text is at least selected. @param {HTMLElement} button */
async function copy(button) {
  const source = document.getElementById(button.dataset.copy ?? "");
  if (!source) return;
  getSelection()?.selectAllChildren(source);
  const isCopied = await navigator.clipboard?.writeText(source.textContent ?? "").then(
    () => true,
    () => false,
  );
  button.textContent = isCopied ? "Copied" : "Selected: now copy it";
  announce(button.textContent);
}

/** The server writes times in the zone that it was last told of. @param {HTMLFormElement} preferences */
function tellZone(preferences) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (zone === root.dataset.zone) return;
  const body = new URLSearchParams({ zone });
  fetch(preferences.action, { method: "POST", body, redirect: "manual", keepalive: true }).catch(() => {});
}

/** @param {string} selector @param {(button: HTMLElement) => void} act */
function offer(selector, act) {
  for (const button of all(selector)) {
    button.hidden = false;
    button.addEventListener("click", () => act(button));
  }
}

offer("[data-copy]", copy);
offer("[data-back]", () => history.back());
offer("[data-follow]", (button) => (button.ariaPressed = String(button.ariaPressed !== "true")));

// A second click must not rotate a secret again, or make a second key.
addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});
addEventListener("pageshow", () => all("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));

// Nor must a reload, which also need not repeat a notice.
const address = new URL(all("[data-address]")[0]?.dataset.address ?? location.href, location.href);
if (address.searchParams.has("done")) address.searchParams.delete("done");
history.replaceState(null, "", address);

root.toggleAttribute("data-framed", self !== top);
for (const tab of all(".tabs [aria-current]")) tab.parentElement?.scrollTo(tab.offsetLeft - 120, 0);
all("[aria-invalid], .faulty input:not([type=hidden])")[0]?.focus();

const [preferences] = all("#preferences");
if (preferences instanceof HTMLFormElement) tellZone(preferences);

const [further] = all("[data-further]");
const [leader] = all("[data-pace]");
if (further instanceof HTMLAnchorElement) location.replace(further.href);
else if (leader) keepCurrent(leader);
