// Redriving and discarding dead letters: all, those with one reason, or chosen ones.

import { write } from "../api.js";
import { count, countFrom, plural } from "../format.js";
import { openForm } from "../ui/dialog.js";
import { toast } from "../ui/parts.js";

/** The most that one call may redrive, and may name. */
const [MAX_REDRIVEN, MAX_NAMED] = [100_000, 1000];

/**
 * @typedef {object} Choice
 * @property {string} topic
 * @property {number} total How many the user saw.
 * @property {string} [upTo] The topic's last offset then, which spares what has failed since.
 * @property {string} [reason]
 * @property {bigint[]} [offsets]
 * @property {() => void} [then] Runs after any try, since one that fails may have done a part.
 */

/**
 * Makes as many calls as it takes, since each works for a bounded time.
 * @param {"redrive" | "discard"} operation
 * @param {Choice} choice
 * @param {number} most
 */
async function dispose(operation, { topic, upTo, reason, offsets, then }, most) {
  let done = 0;
  /** @param {object} which */
  async function call(which) {
    const maxMessages = operation === "redrive" ? Math.min(most - done, MAX_REDRIVEN) : undefined;
    const answer = await write("POST", `queue/${operation}`, { topic, maxMessages, ...which });
    const step = answer.moved ?? answer.discarded;
    done += step;
    return step;
  }
  try {
    if (!offsets) while (done < most && (await call({ reason, upTo })));
    for (let start = 0; start < (offsets?.length ?? 0); start += MAX_NAMED) {
      await call({ offsets: offsets?.slice(start, start + MAX_NAMED).map(String) });
    }
  } catch (error) {
    if (done) toast(`Stopped after ${plural(done, "dead letter")}`, "warn");
    throw error;
  } finally {
    then?.();
  }
  return done;
}

/**
 * @param {string} verb In the past tense.
 * @param {number} done
 * @param {number} wanted
 * @param {string} cause Why some may be left.
 */
function report(verb, done, wanted, cause) {
  if (!done) throw new Error(`None was changed: ${cause}`);
  if (done >= wanted) toast(`${verb} ${plural(done, "dead letter")}`);
  else toast(`${verb} only ${count(done)} of ${count(wanted)}. As for the rest, ${cause}`, "warn");
}

/** @param {Choice} choice */
const which = ({ topic, reason }) =>
  reason === undefined
    ? `From ${topic}.`
    : `Those in ${topic} with the reason “${reason.slice(0, 300)}”.`;

/** @param {Choice} choice */
export function redriveForm(choice) {
  const { total, offsets } = choice;
  openForm({
    title: offsets ? `Redrive ${plural(total, "dead letter")}?` : "Redrive dead letters",
    intro: `${which(choice)} Each goes back to the one group that gave it up, with a fresh count of deliveries.`,
    submit: "Redrive",
    fields: [
      !offsets && {
        name: "most",
        label: "How many",
        required: true,
        value: String(total),
        hint: "Oldest first. Try 1 to see whether the fault is fixed.",
        parse: countFrom(1, total),
      },
    ],
    async action({ most = total }) {
      const cause = "their topic or group is gone, a worker holds them, or they no longer wait";
      report("Redrove", await dispose("redrive", choice, most), most, cause);
    },
  });
}

/** @param {Choice} choice */
export function discardForm(choice) {
  const { total } = choice;
  openForm({
    title: `Discard ${plural(total, "dead letter")}?`,
    intro: `${which(choice)} A redrive will leave them out, and retention will remove them.`,
    submit: "Discard",
    danger: true,
    async action() {
      const cause = "a worker holds them, or they no longer wait";
      report("Discarded", await dispose("discard", choice, total), total, cause);
    },
  });
}
