// Every page works without this script. It keeps pages current, keeps what was typed, and adds a few comforts.

import { keepDrafts } from "./drafts.js";
import { keepCurrent } from "./live.js";
import { first, onClick, revealButtons, root, trackEdits } from "./page.js";
import { keepPreferences } from "./preferences.js";
import { guardSubmissions } from "./submit.js";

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
  first("#announcer")?.replaceChildren(button.textContent);
}

/** Changes the page's address, so that a reload repeats neither a change nor its notice. */
function settleAddress() {
  const address = new URL(first("[data-address]")?.dataset.address ?? location.href, location.href);
  if (address.searchParams.has("done")) address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

/**
 * Spends a sign-in link, by a POST. A page that the browser only prepares, and may never show, must not make it.
 * @param {HTMLFormElement} form
 */
function signIn(form) {
  const isPrerendering = "prerendering" in document && document.prerendering;
  if (isPrerendering) document.addEventListener("prerenderingchange", () => form.requestSubmit());
  else form.requestSubmit();
}

root.toggleAttribute("data-framed", self !== top);
revealButtons();
onClick("[data-copy]", copy);
onClick("[data-back]", () => history.back());
settleAddress();

trackEdits();
// The guard comes first, because a submission that it stops leaves no draft.
guardSubmissions();
keepDrafts();
keepPreferences();
first("[aria-invalid], .faulty input:not([type=hidden])")?.focus();

const signInForm = first("[data-sign-in]");
if (signInForm instanceof HTMLFormElement) signIn(signInForm);

const further = first("[data-further]");
const pace = first("[data-pace]")?.dataset.pace;
if (further instanceof HTMLAnchorElement) location.replace(further.href);
else if (pace) keepCurrent(Number(pace));
