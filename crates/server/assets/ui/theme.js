// Switches between the light and dark themes.
import { getElement } from "./dom.js";

/**
 * Applies the system color scheme until the user toggles the theme, and persists that choice in
 * localStorage. Calls `onChange` each time a theme is applied.
 * @param {() => void} onChange
 * @returns {void}
 */
export function initializeTheme(onChange) {
  const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () =>
    (localStorage.getItem("theme") ?? (darkSchemeQuery.matches ? "dark" : "light")) === "dark";
  const applyTheme = () => {
    document.documentElement.classList.toggle("dark", isDark());
    getElement("theme").textContent = isDark() ? "Light theme" : "Dark theme";
    onChange();
  };
  darkSchemeQuery.addEventListener("change", applyTheme);
  getElement("theme").addEventListener("click", () => {
    localStorage.setItem("theme", isDark() ? "light" : "dark");
    applyTheme();
  });
  applyTheme();
}
