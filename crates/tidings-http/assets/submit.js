// Sends each form that changes something once, and lets a button such as Pause act without leaving a page whose form
// has unsaved edits.

import { keepAsDraft } from "./drafts.js";
import { actionOf, all, fetchPage, first, revealButtons, showNotice, unsavedForms } from "./page.js";

/** No event tells that the visitor has stopped a request, so a form can be sent again after this long. */
const BUSY_SECONDS = 10;

/** Whether the form is part of the page's content, and has nothing to fill in. @param {HTMLFormElement} form */
function isButtonAlone(form) {
  return form.matches("main *") && first("input:not([type=hidden]), textarea, select", form) === undefined;
}

/** Replaces the page's content with that of another page. @param {Document} page */
function showContentOf(page) {
  first("main")?.replaceChildren(...(first("main", page)?.childNodes ?? []));
  revealButtons();
}

/**
 * Shows the page as it is after a change, with the edited form as the visitor has it. If the page has no such form
 * any more, this goes on to `nextUrl`, where the change led.
 * @param {HTMLFormElement} edited @param {string} nextUrl
 */
async function refreshAround(edited, nextUrl) {
  const { response, page } = await fetchPage(location.href);
  const counterpart = all("main form[method=post]", page).find((form) => actionOf(form) === actionOf(edited));
  if (counterpart) {
    showContentOf(page);
    counterpart.replaceWith(edited);
    return;
  }
  // What the form edited has been deleted, so it needs no draft.
  if (response.status === 404) edited.remove();
  location.assign(nextUrl);
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} button @param {HTMLFormElement} edited */
async function sendInPlace(form, button, edited) {
  const body = new URLSearchParams();
  for (const [name, value] of new FormData(form, button)) body.append(name, String(value));
  const target = button?.getAttribute("formaction") ?? actionOf(form);
  for (const dialog of all(":popover-open")) dialog.hidePopover();

  /** @param {"success" | "error"} tone @param {string} text */
  const report = (tone, text) =>
    showNotice("confirmation", tone, `${text} Your edits below are not saved yet.`).scrollIntoView({ block: "nearest" });

  try {
    const { response, page } = await fetchPage(target, { method: "POST", body });
    if (response.ok && !response.redirected) {
      // The answer is a page of its own, such as a question.
      keepAsDraft(edited);
      showContentOf(page);
      history.replaceState(null, "", response.url);
    } else if (response.ok) {
      await refreshAround(edited, response.url);
      report("success", page.getElementById("confirmation")?.textContent ?? "Done.");
    } else if (response.status === 401) {
      report("error", "Your sign-in has ended, so nothing was changed. Sign in again in another tab.");
    } else {
      report("error", first("[data-rejected], [data-unsent] p", page)?.textContent ?? "That did not work.");
    }
  } catch {
    report("error", "The server did not answer, so that may not have been done.");
  } finally {
    form.ariaBusy = null;
  }
}

export function guardSubmissions() {
  addEventListener("submit", (event) => {
    const form = event.target;
    if (!(form instanceof HTMLFormElement) || form.getAttribute("method") !== "post") return;
    // A second click must not rotate a secret again, or make a second key.
    if (form.ariaBusy) return event.preventDefault();
    form.ariaBusy = "true";
    setTimeout(() => (form.ariaBusy = null), BUSY_SECONDS * 1000);

    const edited = unsavedForms().find((other) => other !== form && other.getAttribute("method") === "post");
    if (edited && isButtonAlone(form)) {
      event.preventDefault();
      sendInPlace(form, event.submitter, edited);
    }
  });
  addEventListener("pageshow", () => {
    for (const form of all("form[aria-busy]")) form.ariaBusy = null;
  });
}
