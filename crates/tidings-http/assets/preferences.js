// Tells the server the visitor's time zone and theme, which it keeps in cookies.

import { actionOf, all, fetchPage, first, root, unsavedForms } from "./page.js";

/**
 * Shows the page again in the browser's zone, unless that would lose what the visitor has typed. The server may not
 * know the zone, or the browser may refuse its cookie, so a copy is fetched first to see that it makes a difference.
 * @param {HTMLElement} form @param {string} zone
 */
async function switchZone(form, zone) {
  const body = new URLSearchParams({ zone, next: first("[name=next]", form)?.getAttribute("value") ?? "" });
  const { page } = await fetchPage(actionOf(form), { method: "POST", body, keepalive: true });
  const hasChanged = page.documentElement.dataset.zone !== root.dataset.zone;
  if (hasChanged && unsavedForms().length === 0) location.reload();
}

/** Changes the theme without leaving the page, which may have a form half filled in. @param {HTMLElement} form */
function offerThemes(form) {
  for (const chosen of form.querySelectorAll("button")) {
    chosen.addEventListener("click", (event) => {
      event.preventDefault();
      root.dataset.theme = chosen.value;
      for (const button of all("button", form)) button.ariaPressed = String(button === chosen);
      const body = new URLSearchParams({ theme: chosen.value });
      fetch(actionOf(form), { method: "POST", body, redirect: "manual", keepalive: true }).catch(() => {});
    });
  }
}

export function keepPreferences() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  // A sign-in takes the zone along, so that the very first page is in it.
  const zoneField = first("[name=browserZone]");
  zoneField?.setAttribute("value", zone);

  const form = first("#preferences");
  if (!form) return;
  offerThemes(form);
  if (root.dataset.visitor && !zoneField && zone !== root.dataset.zone) {
    // If this fails, the page stays in the zone that its footer names.
    switchZone(form, zone).catch(() => {});
  }
}
