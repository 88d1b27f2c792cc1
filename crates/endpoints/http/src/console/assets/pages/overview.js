import { isRefusal } from "../api.js";
import { backlog, inFlight, oldestAge, publishRate, sum, loadStats, waiting } from "../stats.js";
import { age, count, plural } from "../format.js";
import { publishForm } from "../forms/topic.js";
import { orgName } from "../org.js";
import { charts } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import {
  badge,
  button,
  card,
  curl,
  heading,
  isTroubled,
  link,
  muted,
  snippet,
  tiles,
} from "../ui/parts.js";
import { table } from "../ui/table.js";
import { TOPIC_COLUMNS } from "./topics.js";
import { listTriggers } from "./triggers.js";

/** @import { Stats } from "../stats.js" */
/** @import { Trigger } from "../types.js" */

const SHOWN = 6;

/** @param {AbortSignal} signal */
export function overviewPage(signal) {
  const triggers = () =>
    listTriggers(signal).then(
      ({ items }) => items,
      // A token may be allowed topics and not triggers.
      (error) => (isRefusal(error, 403) ? [] : Promise.reject(error)),
    );
  return h(
    "div",
    { class: "stack" },
    heading(
      "Overview",
      "What is waiting, what is moving and what has failed.",
      button("Publish", () => publishForm(), "primary"),
    ),
    live(
      signal,
      () => Promise.all([loadStats(signal), triggers()]),
      ([stats, triggers]) => (stats.topics.total ? dashboard(stats, triggers) : firstSteps()),
    ),
  );
}

/**
 * @param {Stats} stats
 * @param {Trigger[]} triggers
 */
function dashboard(stats, triggers) {
  const { topics, working, deadLetters, history } = stats;
  const failed = [...deadLetters.values()].map(({ topic }) => waiting(topic)).filter(Boolean);
  const oldest = Math.max(0, ...working.map(oldestAge));
  const busiest = working.toSorted(
    (a, b) => backlog(b) - backlog(a) || publishRate(b) - publishRate(a),
  );
  const isPartial = topics.total > topics.items.length;
  return [
    tiles(
      {
        label: "Backlog",
        value: count(sum(working, backlog)),
        note: oldest ? `Oldest ${age(oldest)}` : "Nothing waits",
      },
      { label: "In flight", value: count(sum(working, inFlight)), note: "Held by workers" },
      {
        label: "Dead letters",
        value: count(sum(failed, Number)),
        note: failed.length
          ? link(["dead-letters"], `In ${plural(failed.length, "topic")}`)
          : "None waiting",
        tone: failed.length ? "bad" : "plain",
      },
      {
        label: "Topics",
        value: count(topics.total),
        note: isPartial
          ? `Figures cover the first ${count(topics.items.length)}`
          : plural(
              sum(working, (topic) => topic.groups.length),
              "group",
            ),
      },
    ),
    charts(history),
    attention(stats, triggers),
    working.length > 0 &&
      card(
        "Busiest topics",
        link(["topics"], "All topics"),
        table(TOPIC_COLUMNS, busiest.slice(0, SHOWN)),
      ),
  ];
}

/**
 * @param {Stats} stats
 * @param {Trigger[]} triggers
 */
function attention({ topics, deadLetters }, triggers) {
  const failed = [...deadLetters.values()].map(({ topic }) => topic).filter(waiting);
  const troubles = [
    ...triggers
      .filter(({ state }) => isTroubled(state))
      .map(({ name, state, lastError }) => [
        badge(`trigger ${state}`, "bad"),
        link(["triggers"], name),
        muted(lastError),
      ]),
    ...topics.items.flatMap(({ name, binding }) =>
      binding && isTroubled(binding.state)
        ? [
            [
              badge(`binding ${binding.state}`, "bad"),
              link(["bindings"], name),
              muted(binding.lastError),
            ],
          ]
        : [],
    ),
    ...failed
      .sort((a, b) => waiting(b) - waiting(a))
      .map((topic) => [
        badge("dead letters", "warn"),
        link(["dead-letters", topic.name]),
        muted(`${count(waiting(topic))} waiting`),
      ]),
  ];
  const more = troubles.length - SHOWN;
  return (
    troubles.length > 0 &&
    card(
      "Needs attention",
      more > 0 && muted(`and ${count(more)} more`),
      h(
        "ul",
        { class: "troubles" },
        troubles.slice(0, SHOWN).map((parts) => h("li", {}, parts)),
      ),
    )
  );
}

function firstSteps() {
  /** @type {[string, string, Node][]} */
  const steps = [
    [
      "Get a token",
      "On the server, or from your own issuer.",
      snippet(`TOKEN=$(buslane token --org ${orgName() ?? "ORG"})`),
    ],
    [
      "Publish a message",
      "Its topic is made on first use.",
      curl("POST", "v1/queue/publish", { body: { topic: "jobs", payload: { hello: "world" } } }),
    ],
    [
      "Take it, as a worker would",
      "Then send its deliveryToken to /v1/queue/ack.",
      curl("POST", "v1/queue/consume", { body: { topic: "jobs", waitMs: 30000 } }),
    ],
  ];
  return card(
    "Send your first message",
    button("Publish from here", () => publishForm("jobs")),
    h(
      "ol",
      { class: "steps" },
      steps.map(([title, note, command]) =>
        h("li", {}, h("div", {}, h("b", {}, title), muted(note)), command),
      ),
    ),
  );
}
