// Keeps one text from page to page. It is in the tab's session storage, or in a cookie where that is refused.
//
// A browser that blocks third-party cookies gives another site's frame no storage, but does allow it a partitioned
// cookie. A cookie holds about 4 KB, and a longer text is not kept there.

const NAME = "console_draft";

const SCRIPT_URL = document.querySelector("script")?.src;
/** The console's root, which is two directories above that of the script's modules. */
const COOKIE_PATH = new URL("../..", SCRIPT_URL).pathname.replace(/\/$/, "");
const COOKIE_ATTRIBUTES = `Path=${COOKIE_PATH}; Secure; SameSite=None; Partitioned`;

/** Returns the stored text, or an empty one. */
export function readStored() {
  try {
    return sessionStorage.getItem(NAME) ?? "";
  } catch {
    const cookie = document.cookie.split("; ").find((pair) => pair.startsWith(`${NAME}=`));
    return new URLSearchParams(cookie).get(NAME) ?? "";
  }
}

/** Replaces the stored text. An empty one removes it. @param {string} text */
export function writeStored(text) {
  try {
    sessionStorage.removeItem(NAME);
    if (text) sessionStorage.setItem(NAME, text);
  } catch {
    // The old cookie is removed first, because it would stay if the new one is too long.
    document.cookie = `${NAME}=; ${COOKIE_ATTRIBUTES}; Max-Age=0`;
    if (text) document.cookie = `${new URLSearchParams({ [NAME]: text })}; ${COOKIE_ATTRIBUTES}`;
  }
}
