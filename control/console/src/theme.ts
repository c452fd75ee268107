// Light, dark, or as the system is.

import { useSyncExternalStore } from "react";

export type Theme = "system" | "light" | "dark";

const KEY = "tarn.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const changes = new EventTarget();
systemIsDark.addEventListener("change", () => changes.dispatchEvent(new Event("change")));

const chosen = (): Theme => (localStorage.getItem(KEY) as Theme | null) ?? "system";

function subscribe(listener: () => void): () => void {
  changes.addEventListener("change", listener);
  return () => changes.removeEventListener("change", listener);
}

export function applyTheme(theme: Theme = chosen()): void {
  localStorage.setItem(KEY, theme);
  document.documentElement.dataset.theme = theme;
  changes.dispatchEvent(new Event("change"));
}

export function useTheme(): Theme {
  return useSyncExternalStore(subscribe, chosen);
}

/** For what is drawn on a canvas, which style sheets do not reach. */
export function useIsDark(): boolean {
  return useSyncExternalStore(subscribe, () => (chosen() === "system" ? systemIsDark.matches : chosen() === "dark"));
}
