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
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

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

/**
 * The local time, with the date unless that is today. `parseTime` reads it back.
 * @param {string | number} time
 */
export function clock(time) {
  const [date, now] = [new Date(time), new Date()];
  if (date.toDateString() === now.toDateString()) return CLOCK.format(date);
  const year = date.getFullYear() === now.getFullYear() ? "" : ` ${date.getFullYear()}`;
  return `${date.getDate()} ${MONTHS[date.getMonth()]}${year} ${CLOCK.format(date)}`;
}

/** How long until a time: `in 5m 3s`, or `now` once it has come. @param {string} time */
export function fromNow(time) {
  const left = Date.parse(time) - Date.now();
  return left < 1000 ? "now" : `in ${age(left)}`;
}

/** One word of a shell command, whatever it holds. @param {string} text */
export const shellWord = (text) =>
  /^[\w@%+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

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

/**
 * @param {number} least
 * @param {number} most
 */
export const countFrom = (least, most) => (/** @type {string} */ text) => {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new Error(`write a whole number from ${count(least)} to ${count(most)}`);
};

const SHOWN_TIME = /^(?:(\d\d?) ([a-z]{3})[a-z]*(?: (\d{4}))?,? )?(\d\d?):(\d\d)(?::(\d\d))?$/i;
const ISO_TIME = /^(\d{4})-(\d\d)-(\d\d)[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?$/i;

/**
 * A time as `clock` shows it, in ISO 8601, or in seconds or milliseconds since 1970.
 * Without a zone it is local. The answer is in RFC 3339.
 * @param {string} text
 */
export function parseTime(text) {
  const [shown, iso] = [text.match(SHOWN_TIME), text.match(ISO_TIME)];
  let time = NaN;
  if (/^\d{10}$/.test(text)) time = Number(text) * 1000;
  else if (/^\d{13}$/.test(text)) time = Number(text);
  else if (iso && isDay(Number(iso[1]), Number(iso[2]) - 1, Number(iso[3]))) {
    time = Date.parse(text.toUpperCase().replace(" ", "T"));
  } else if (shown) {
    const now = new Date();
    const [, day = now.getDate(), name, year = now.getFullYear(), ...ofDay] = shown;
    const [hours = 0, minutes = 0, seconds = 0] = ofDay.map((part) => Number(part ?? 0));
    const month = name
      ? MONTHS.findIndex((month) => month.toLowerCase() === name.toLowerCase())
      : now.getMonth();
    if (isDay(+year, month, +day) && hours < 24 && minutes < 60 && seconds < 60) {
      time = new Date(+year, month, +day, hours, minutes, seconds).getTime();
    }
  }
  if (Number.isNaN(time)) {
    throw new Error("write a time such as 14:05, 3 Mar 14:05:30 or 2027-03-03T14:05:30Z");
  }
  // A message's own time has nanoseconds, which a `Date` would drop.
  return iso && /T.*\.\d{4,9}Z$/.test(text) ? text : new Date(time).toISOString();
}

/**
 * `Date` would take 30 February for a day in March.
 * @param {number} year
 * @param {number} month From 0.
 * @param {number} day
 */
const isDay = (year, month, day) => new Date(year, month, day).getMonth() === month;

/**
 * Lines of `Name: value`, each with its number.
 * @param {string} text
 * @returns {[name: string, value: string, line: number][]}
 */
function namedLines(text) {
  return text.split("\n").flatMap((line, index) => {
    if (!line.trim()) return [];
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error(`line ${index + 1} is not "Name: value"`);
    return [[line.slice(0, colon).trim(), line.slice(colon + 1).trim(), index + 1]];
  });
}

/** @param {string} text */
export function parseHeaders(text) {
  /** @type {Map<string, string>} */
  const headers = new Map();
  for (const [name, value, line] of namedLines(text)) {
    if (headers.has(name)) throw new Error(`line ${line} repeats ${name}`);
    headers.set(name, value);
  }
  return Object.fromEntries(headers);
}

/** What `parseHeaders` or `parseFilter` reads back. @param {Record<string, string | string[]>} headers */
export const headerLines = (headers) =>
  Object.entries(headers)
    .flatMap(([name, values]) => [values].flat().map((value) => `${name}: ${value}`))
    .join("\n");

/** A group's filter, in which a header has one line for each of its values. @param {string} text */
export function parseFilter(text) {
  /** @type {Map<string, string[]>} */
  const headers = new Map();
  for (const [name, value] of namedLines(text)) {
    headers.set(name, [...(headers.get(name) ?? []), value]);
  }
  return headers.size ? { headers: Object.fromEntries(headers) } : null;
}

/** A filter in words. @param {{ headers: Record<string, string[]> }} filter */
export const filterText = ({ headers }) =>
  Object.entries(headers)
    .map(([name, values]) => `${name} is ${values.join(" or ")}`)
    .join(", and ");
