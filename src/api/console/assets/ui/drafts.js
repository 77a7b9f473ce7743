// What has been typed and not sent. It outlives a reload, and goes with the tab or its caller.

const PREFIX = "baton.draft.";

/** @param {string} place */
export function draftAt(place) {
  return sessionStorage.getItem(PREFIX + place) ?? "";
}

/** @param {string} place @param {string} text */
export function keepDraft(place, text) {
  sessionStorage.removeItem(PREFIX + place);
  try {
    if (text) sessionStorage.setItem(PREFIX + place, text);
  } catch {
    // The storage is full. The text is still in its box.
  }
}
