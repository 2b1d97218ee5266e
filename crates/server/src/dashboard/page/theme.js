// Light or dark, by default as the system is.

const STORED = "stockade.theme";

/** @param {HTMLSelectElement} select */
export function offerThemes(select) {
  const apply = () => (document.documentElement.dataset.theme = select.value);
  select.value = localStorage.getItem(STORED) ?? "system";
  apply();
  select.addEventListener("change", () => localStorage.setItem(STORED, apply()));
}
