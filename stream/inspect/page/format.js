"use strict";

// createElement is the only way in which text enters the document. append makes a text node of each string, so no
// name or error becomes markup. Falsy children are omitted.
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function createSVGElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// escapeControls replaces control characters and direction marks with their escape sequences.
const escapeControls = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// formatCause keeps the line breaks and tabs of an error.
const formatCause = (text) => text.split(/\r?\n/).map((line) => line.split("\t").map(escapeControls).join("\t")).join("\n");

const formatStatus = (status) => status[0].toUpperCase() + status.slice(1).replaceAll("_", " ");

const formatCount = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const formatExact = new Intl.NumberFormat("en").format;
const formatRate = (rate) => (rate === undefined ? "–" : `${formatCount(rate < 10 ? Math.round(rate * 10) / 10 : Math.round(rate))}/s`);

const durationUnits = [[86400e3, "d"], [3600e3, "h"], [60e3, "min"], [1e3, "s"], [1, "ms"], [1e-3, "µs"], [1e-6, "ns"]];

function formatDuration(milliseconds) {
  const [size, unit] = durationUnits.find(([size]) => milliseconds >= size) ?? [1e3, "s"];
  const value = milliseconds / size;
  return `${value < 10 ? Math.round(value * 10) / 10 : Math.round(value)} ${unit}`;
}

const formatAge = (milliseconds) => (milliseconds < 2e3 ? "just now" : `${formatDuration(Math.round(milliseconds / 1e3) * 1e3)} ago`);
