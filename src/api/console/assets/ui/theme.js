// Light or dark: the system's choice, until someone makes their own.

const KEY = "baton.theme";

export function restoreTheme() {
  const chosen = localStorage.getItem(KEY);
  if (chosen) document.documentElement.dataset.theme = chosen;
}

/** Going back to the system's theme follows the system again. */
export function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.theme ?? system) === "dark" ? "light" : "dark";
  dataset.theme = next;
  if (next === system) {
    delete dataset.theme;
    localStorage.removeItem(KEY);
  } else localStorage.setItem(KEY, next);
}
