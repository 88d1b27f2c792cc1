import { access, may, withPrefix } from "../access.js";
import { get } from "../api.js";
import { count, plural, shellWord } from "../format.js";
import { publishForm } from "../forms/publish.js";
import { backlog, inFlight, loadStats, publishRate, sum } from "../stats.js";
import { backlogTile, retryingTile } from "../ui/backlog.js";
import { charts } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { button, card, curl, empty, heading, link, muted, snippet, tiles } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { attention } from "./attention.js";
import { listSchedules } from "./schedules.js";
import { TOPIC_COLUMNS } from "./topics.js";
import { listTriggers } from "./triggers.js";

/** @import { Stats } from "../stats.js" */
/** @import { Child } from "../ui/dom.js" */

const SHOWN = 6;

/** @param {AbortSignal} signal */
export function overviewPage(signal) {
  async function load() {
    const [stats, triggers, schedules, usage] = await Promise.all([
      loadStats(signal),
      may("admin") ? listTriggers(signal) : { items: [] },
      listSchedules(signal),
      access()?.prefix ? null : get("usage", signal),
    ]);
    return { stats, triggers: triggers.items, schedules: schedules.items, usage };
  }
  return h(
    "div",
    { class: "stack" },
    heading(
      "Overview",
      "What is waiting, what is moving and what has failed.",
      may("publish") && button("Publish", () => publishForm(), "primary"),
    ),
    may("read")
      ? live(signal, load, (org) =>
          org.stats.topics.total
            ? dashboard(org.stats, attention(org))
            : [attention(org), firstSteps()],
        )
      : empty(
          "This token may not read",
          "To see topics and messages, sign in with one that has the scope read.",
          link(["connect"], "Connect a client"),
        ),
  );
}

/**
 * @param {Stats} stats
 * @param {Child} problems
 */
function dashboard({ topics, working, deadLetters, history }, problems) {
  const failed = deadLetters.filter(({ waiting }) => waiting);
  const busiest = working.toSorted(
    (a, b) => backlog(b) - backlog(a) || publishRate(b) - publishRate(a),
  );
  return [
    tiles(
      backlogTile(working),
      { label: "In flight", value: count(sum(working, inFlight)), note: "Held by workers" },
      retryingTile(topics.items),
      {
        label: "Dead letters",
        value: count(sum(failed, ({ waiting }) => waiting)),
        note: failed.length
          ? link(["dead-letters"], `In ${plural(failed.length, "topic")}`)
          : "None waiting",
        tone: failed.length ? "bad" : "plain",
      },
    ),
    topics.total > topics.items.length &&
      muted(`These figures cover the first ${count(topics.items.length)} topics.`),
    problems,
    charts(history),
    working.length > 0 &&
      card(
        "Busiest topics",
        link(["topics"], topics.total > 1 ? `All ${count(topics.total)} topics` : "All topics"),
        table(TOPIC_COLUMNS, busiest.slice(0, SHOWN)),
      ),
  ];
}

function firstSteps() {
  const topic = withPrefix("jobs");
  /** @type {[string, Child, Node][]} */
  const steps = [
    [
      "Get a token",
      ["On the server, or under ", link(["connect"], "Connect"), "."],
      snippet(`TOKEN=$(buslane token --org ${shellWord(access()?.org ?? "ORG")})`),
    ],
    [
      "Publish a message",
      "Its topic is made on first use.",
      curl("POST", "v1/queue/publish", { body: { topic, payload: { hello: "world" } } }),
    ],
    [
      "Take it, as a worker would",
      "Then send its deliveryToken to /v1/queue/ack.",
      curl("POST", "v1/queue/consume", { body: { topic, waitMs: 30000 } }),
    ],
  ];
  return card(
    "Send your first message",
    may("publish") && button("Publish from here", () => publishForm(topic)),
    h(
      "ol",
      { class: "steps" },
      steps.map(([title, note, command]) =>
        h("li", {}, h("div", {}, h("b", {}, title), muted(note)), command),
      ),
    ),
  );
}
