// Numbers, sizes and times as people read and type them.

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
  ["ms", 1],
];
/** @type {[string, number][]} */
const SIZE_UNITS = [
  ["TiB", 2 ** 40],
  ["GiB", 2 ** 30],
  ["MiB", 2 ** 20],
  ["KiB", 2 ** 10],
  ["B", 1],
];

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** At most three digits: `12.3K`. @param {number} value */
export const short = (value) => SHORT.format(Math.round(value * 100) / 100);

/** @param {number} perSecond */
export const rate = (perSecond) => `${short(Math.round(perSecond * 10) / 10)}/s`;

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const [unit, scale] = SIZE_UNITS.find(([, scale]) => bytes >= scale) ?? ["B", 1];
  return `${count(Math.round((bytes / scale) * 10) / 10)} ${unit}`;
}

/** What `parseSize` reads back exactly. @param {number} bytes */
export function exactSize(bytes) {
  const [unit, scale] = SIZE_UNITS.find(([, scale]) => bytes % scale === 0) ?? ["B", 1];
  return `${bytes / scale} ${unit}`;
}

/** What `parseDuration` reads back exactly: `1h 30m`. @param {number} milliseconds */
export function duration(milliseconds) {
  const parts = [];
  for (const [unit, scale] of TIME_UNITS) {
    if (milliseconds >= scale) parts.push(`${Math.floor(milliseconds / scale)}${unit}`);
    milliseconds %= scale;
  }
  return parts.join(" ") || "0";
}

/** The two largest units, down to seconds. @param {number} milliseconds */
export function age(milliseconds) {
  if (milliseconds < 1000) return "<1s";
  return duration(milliseconds - (milliseconds % 1000))
    .split(" ", 2)
    .join(" ");
}

/** The local time, with the date unless that is today. @param {string | number} time */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)} ${CLOCK.format(date)}`;
}

/** An error's message, as a sentence. @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  // A first word such as `leaseMs` is a field's name, and keeps its case.
  const capitalised = text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  return /[.!?]$/.test(text) ? capitalised : `${capitalised}.`;
}

/**
 * @param {string} text
 * @param {[string, number][]} units
 * @param {string} example
 */
function parseUnits(text, units, example) {
  if (text === "0") return 0;
  let total = 0;
  const rest = text.replace(/(\d+(?:\.\d+)?)\s*([a-z]+)\s*/gi, (_, amount, unit) => {
    const known = units.find(([name]) => name.toLowerCase() === unit.toLowerCase());
    total += Number(amount) * (known?.[1] ?? NaN);
    return "";
  });
  if (rest || !Number.isSafeInteger(Math.round(total))) {
    throw new Error(`write a number and a unit, such as ${example}`);
  }
  return Math.round(total);
}

/** @param {string} text */
export const parseDuration = (text) => parseUnits(text, TIME_UNITS, "30s, 5m or 7d");

/** @param {string} text */
export const parseSize = (text) => parseUnits(text, SIZE_UNITS, "512 KiB or 10 GiB");

/** @param {string} text */
export function parseCount(text) {
  if (!/^\d{1,15}$/.test(text)) throw new Error("write a whole number");
  return Number(text);
}

/** Lines of `Name: value`. @param {string} text */
export function parseHeaders(text) {
  /** @type {Map<string, string>} */
  const headers = new Map();
  for (const [index, line] of text.split("\n").entries()) {
    if (!line.trim()) continue;
    const colon = line.indexOf(":");
    const name = line.slice(0, colon).trim();
    if (colon < 1) throw new Error(`line ${index + 1} is not "Name: value"`);
    if (headers.has(name)) throw new Error(`line ${index + 1} repeats ${name}`);
    headers.set(name, line.slice(colon + 1).trim());
  }
  return Object.fromEntries(headers);
}
