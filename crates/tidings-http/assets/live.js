// Keeps a page current, and says so when it cannot.
//
// Each element with `data-live` is a *region*, which is replaced from a newer copy of the page. The one with
// `data-pace` sets how many seconds pass between copies. If it has a `data-source`, that URL is a long poll, which is
// answered when there is news.

import { all, fetchPage, first, onClick, removeNotice, revealButtons, showNotice, unsavedForms } from "./page.js";

const LONGEST_PAUSE_SECONDS = 15;
const RECONNECT_PAUSE_SECONDS = 3;
/** The server ends a long poll after 25 seconds, so one that takes this long has lost its connection. */
const LONG_POLL_TIMEOUT_SECONDS = 30;

/** @type {"" | "Reconnecting" | "Stopped"} Why the page may be out of date, or empty if it is current. */
let staleness = "";
/** Whether there may be news that is held back, because the visitor is using its region. */
let isHeld = false;

const isPaused = () => first('[data-follow][aria-pressed="false"]') !== undefined;

function showState() {
  for (const button of all("[data-follow]")) {
    button.classList.toggle("held", isHeld || staleness !== "");
    if (isPaused()) button.textContent = "Paused";
    else button.textContent = staleness || (isHeld ? "Held while you read" : "Live");
  }
}

/** @param {typeof staleness} reason */
function setStaleness(reason) {
  if (reason !== staleness) {
    removeNotice("stale");
    if (reason === "Reconnecting") {
      showNotice("stale", "warning", "Reconnecting. The server does not answer, so this page may be out of date.");
    } else if (reason === "Stopped") {
      showNotice("stale", "warning", "This page is no longer kept current. Your sign-in may have ended.");
    }
  }
  staleness = reason;
  showState();
}

/** Whether replacing it would take away what the visitor is using or reading. @param {HTMLElement} region */
function isInUse(region) {
  const selection = getSelection();
  const hasSelection = selection !== null && !selection.isCollapsed && selection.containsNode(region, true);
  const isScrolled = all("pre", region).some((text) => text.scrollTop > 0);
  const isOpen = region.querySelector("details[open], :popover-open, :focus-visible") !== null;
  const isEdited = unsavedForms().some((form) => region.contains(form));
  return hasSelection || isScrolled || isOpen || isEdited;
}

/** Takes the regions from a newer copy of the page. Returns whether any changed. @param {Document} newer */
function adopt(newer) {
  let hasChanged = false;
  for (const region of all("[data-live]")) {
    const next = newer.getElementById(region.id);
    const isRegionHeld = isInUse(region);
    if ("source" in region.dataset) isHeld = isRegionHeld;
    if (!next || isRegionHeld) continue;
    if (next.dataset.source) region.dataset.source = next.dataset.source;
    if (next.textContent === region.textContent) continue;
    for (const row of all("tr[id]", next)) row.classList.toggle("arrived", !document.getElementById(row.id));
    region.replaceChildren(...next.childNodes);
    hasChanged = true;
  }
  revealButtons();
  return hasChanged;
}

/** Fetches a newer copy. Returns whether the next one should come as soon as the pace allows. */
async function refresh() {
  // A long poll would not show that the server is back until there is news.
  const source = staleness ? undefined : first("[data-source]")?.dataset.source;
  const options = source ? { signal: AbortSignal.timeout(LONG_POLL_TIMEOUT_SECONDS * 1000) } : {};
  const answer = await fetchPage(source ?? location.href, options).catch(() => undefined);

  if (answer && [401, 403, 404].includes(answer.response.status)) {
    setStaleness("Stopped");
    // The page that says why would replace what the visitor has typed.
    if (unsavedForms().length === 0) location.replace(location.pathname + location.search);
    return false;
  }
  if (!answer?.response.ok) {
    setStaleness("Reconnecting");
    return false;
  }
  const hasChanged = !isPaused() && adopt(answer.page);
  setStaleness("");
  return hasChanged || first("[data-source]") !== undefined;
}

/** Waits for this long, or until the page is looked at or connected again. @param {number} seconds */
async function pauseFor(seconds) {
  const listeners = new AbortController();
  await new Promise((resolve) => {
    setTimeout(resolve, seconds * 1000);
    addEventListener("visibilitychange", resolve, { signal: listeners.signal });
    addEventListener("online", resolve, { signal: listeners.signal });
  });
  listeners.abort();
}

/** Asks for the page again and again, less often while nothing changes. @param {number} pace */
export async function keepCurrent(pace) {
  onClick("[data-follow]", (button) => {
    button.ariaPressed = String(isPaused());
    isHeld = false;
    showState();
  });
  addEventListener("offline", () => setStaleness("Reconnecting"));

  let pause = pace;
  for (;;) {
    await pauseFor(pause);
    if (document.hidden || isPaused()) continue;
    const isLively = await refresh();
    const longestPause = staleness === "Reconnecting" ? RECONNECT_PAUSE_SECONDS : LONGEST_PAUSE_SECONDS;
    pause = isLively ? pace : Math.min(pause * 1.3, longestPause);
  }
}
