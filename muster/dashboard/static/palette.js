// Light and dark, and a colour for each tenant that it keeps while the page is open.

import { element } from "./dom.js";

const COLOURS = 10;
const root = document.documentElement;
const slots = new Map();
const resolved = new Map();

export function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  resolved.clear();
}

export function token(name) {
  if (!resolved.has(name)) resolved.set(name, getComputedStyle(root).getPropertyValue(`--${name}`).trim());
  return resolved.get(name);
}

export function colourOf(tenant) {
  if (!slots.has(tenant)) slots.set(tenant, slots.size % COLOURS);
  return token(`tenant-${slots.get(tenant)}`);
}

export const dot = (tenant) => element("i", { class: "dot", "--colour": colourOf(tenant) });
export const rem = () => parseFloat(getComputedStyle(root).fontSize);
export const font = (size, weight = 400) => `${weight} ${size}px ${getComputedStyle(root).fontFamily}`;
