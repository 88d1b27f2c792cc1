// A binding in words.

/** @import { Binding } from "../types.js" */

/** @type {Record<string, string>} */
export const DIRECTIONS = { both: "In and out", in: "In only", out: "Out only" };

const PAUSES = {
  backlog:
    "The topic's backlog is at the backend's bound. Receiving goes on when workers catch up.",
  maxBytes: "The topic is at its size limit. Raise that, or lower its retention.",
  quota: "The org is at a quota. Usage shows what holds the space.",
};

/** Why it is paused, or else what last went wrong. @param {Binding} binding */
export const bindingProblem = ({ pausedBy, lastError }) =>
  pausedBy ? PAUSES[pausedBy] : lastError;
