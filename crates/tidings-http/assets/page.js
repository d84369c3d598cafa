// Finds things in the page, adds notices to it, and fetches other copies of it.

export const root = document.documentElement;

/** A request for a page fails if it takes longer than this. */
const TIMEOUT_SECONDS = 15;

/** @param {string} selector @param {ParentNode} within */
export function all(selector, within = document) {
  return [...within.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);
}

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement | undefined} */
export function first(selector, within = document) {
  return all(selector, within)[0];
}

/** Shows the buttons that work only with the script. */
export function revealButtons() {
  for (const button of all("[data-copy], [data-back], [data-follow]")) button.hidden = false;
}

/**
 * Handles clicks on whatever matches the selector, even if it comes into the page later.
 * @param {string} selector @param {(clicked: HTMLElement) => void} handle
 */
export function onClick(selector, handle) {
  addEventListener("click", (event) => {
    const clicked = event.target instanceof Element ? event.target.closest(selector) : null;
    if (clicked instanceof HTMLElement) handle(clicked);
  });
}

/**
 * Shows a notice at the top of the page, in place of an earlier one with this id.
 * @param {string} id @param {"info" | "success" | "warning" | "error"} tone @param {(string | Node)[]} content
 */
export function showNotice(id, tone, ...content) {
  const notice = document.createElement("p");
  notice.id = id;
  notice.className = `notice ${tone}`;
  notice.role = "status";
  notice.append(...content);
  removeNotice(id);
  first("main")?.prepend(notice);
  return notice;
}

/** @param {string} id */
export function removeNotice(id) {
  document.getElementById(id)?.remove();
}

/** Marks each form as edited from the moment that the visitor changes it. */
export function trackEdits() {
  addEventListener("input", (event) => {
    if (event.target instanceof Element) event.target.closest("form")?.toggleAttribute("data-edited", true);
  });
}

/**
 * Lists the forms whose values are nowhere but in the page: those that were edited, or rejected.
 * @param {ParentNode} within
 */
export function unsavedForms(within = document) {
  const forms = all("form[data-edited], form:has([data-rejected])", within);
  return forms.filter((form) => form instanceof HTMLFormElement);
}

/**
 * Returns the URL that a form is sent to. A field named `action` would hide the form's own property.
 * @param {HTMLElement} form
 */
export function actionOf(form) {
  return new URL(form.getAttribute("action") ?? "", location.href).href;
}

/**
 * Fetches and parses a page. It throws if no page of the console comes in time, as when a proxy answers instead.
 * @param {string} url @param {RequestInit} options
 */
export async function fetchPage(url, options = {}) {
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000), ...options });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.documentElement.dataset.zone) throw new Error("The response is no page of the console");
  return { response, page };
}
