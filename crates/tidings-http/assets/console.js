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

/** @param {HTMLElement} button @param {boolean} isHeld */
function showFollowing(button, isHeld) {
  button.classList.toggle("held", isHeld);
  button.textContent = button.ariaPressed === "false" ? "Paused" : isHeld ? "Held while you read" : "Live";
}

/** Takes the live regions from a newer copy of the page. Returns whether any changed. @param {Document} newer */
function adopt(newer) {
  let hasChanged = false;
  for (const region of all("[data-live]")) {
    const next = newer.getElementById(region.id);
    const isHeld = isInUse(region);
    if ("source" in region.dataset) all("[data-follow]").forEach((button) => showFollowing(button, isHeld));
    if (!next || isHeld) continue;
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

/** @param {HTMLFormElement} preferences */
function keepPreferences(preferences) {
  /** @param {Record<string, string>} fields */
  const tell = (fields) => {
    const body = new URLSearchParams(fields);
    fetch(preferences.action, { method: "POST", body, redirect: "manual", keepalive: true }).catch(() => {});
  };
  // The server writes times in the zone that it was last told of.
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (zone !== root.dataset.zone) tell({ zone });

  // Without leaving the page, which may have a form half filled in.
  for (const chosen of preferences.querySelectorAll("button")) {
    chosen.addEventListener("click", (event) => {
      event.preventDefault();
      root.dataset.theme = chosen.value;
      for (const button of all("button", preferences)) button.ariaPressed = String(button === chosen);
      tell({ theme: chosen.value });
    });
  }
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
offer("[data-follow]", (button) => {
  button.ariaPressed = String(button.ariaPressed !== "true");
  showFollowing(button, false);
});

// A second click must not rotate a secret again, or make a second key.
addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  // No event tells that the visitor has stopped the request.
  sleep(10).then(() => (form.ariaBusy = null));
});
addEventListener("pageshow", () => all("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));

// Nor must a reload, which also need not repeat a notice.
const address = new URL(all("[data-address]")[0]?.dataset.address ?? location.href, location.href);
if (address.searchParams.has("done")) address.searchParams.delete("done");
history.replaceState(null, "", address);

root.toggleAttribute("data-framed", self !== top);
all("[aria-invalid], .faulty input:not([type=hidden])")[0]?.focus();

const [preferences] = all("#preferences");
if (preferences instanceof HTMLFormElement) keepPreferences(preferences);

// A sign-in link is spent by a POST. A page that the browser only prepares, and may never show, must not make it.
const [signIn] = all("[data-sign-in]");
if (signIn instanceof HTMLFormElement) {
  const isPrerendering = "prerendering" in document && document.prerendering;
  if (isPrerendering) document.addEventListener("prerenderingchange", () => signIn.requestSubmit());
  else signIn.requestSubmit();
}

const [further] = all("[data-further]");
const [leader] = all("[data-pace]");
if (further instanceof HTMLAnchorElement) location.replace(further.href);
else if (leader) keepCurrent(leader);
