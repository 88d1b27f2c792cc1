import { may } from "../access.js";
import { getAll } from "../api.js";
import { clock } from "../format.js";
import { deleteSchedule, editSchedule, runSchedule, scheduleForm } from "../forms/schedule.js";
import { pauseButton } from "../forms/trigger.js";
import { h } from "../ui/dom.js";
import { nextAttempt } from "../ui/failing.js";
import { live } from "../ui/live.js";
import { button, empty, heading, link, muted, stateBadge } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Listed } from "../api.js" */
/** @import { Schedule } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Listed<Schedule>>}
 */
export const listSchedules = (signal) => getAll("queue/schedule", "schedules", signal);

/** @param {Schedule} schedule */
export const scheduleState = ({ paused, lastError }) =>
  paused ? "paused" : lastError ? "failing" : "active";

/** @type {Column<Schedule>[]} */
const COLUMNS = [
  {
    label: "Schedule",
    kind: "wide",
    order: ({ name }) => name,
    cell: (schedule) => [
      h("div", { class: "badges" }, h("b", {}, schedule.name), stateBadge(scheduleState(schedule))),
      schedule.lastError && h("small", { class: "error" }, schedule.lastError),
    ],
  },
  { label: "Topic", order: ({ topic }) => topic, cell: ({ topic }) => link(["topics", topic]) },
  { label: "When", cell: ({ cron, timezone }) => [h("code", {}, cron), h("small", {}, timezone)] },
  {
    label: "Next run",
    kind: "time",
    order: ({ nextRunAt = "never" }) => nextRunAt,
    cell: ({ nextRunAt }) => (nextRunAt ? nextAttempt(nextRunAt) : muted("–")),
  },
  {
    label: "Last run",
    kind: "time",
    cell: ({ lastRunAt }) => (lastRunAt ? clock(lastRunAt) : muted("Never")),
  },
  {
    label: "Actions",
    kind: "controls",
    cell: (schedule) =>
      may("admin") && [
        button("Run now", () => runSchedule(schedule), "quiet"),
        pauseButton("schedule", schedule, "quiet"),
        button("Edit", () => editSchedule(schedule), "quiet"),
        button("Delete", () => deleteSchedule(schedule), "quiet danger"),
      ],
  },
];

/** @param {AbortSignal} signal */
export function schedulesPage(signal) {
  const list = listing("schedules", COLUMNS, {
    text: (schedule) => `${schedule.name} ${schedule.topic} ${scheduleState(schedule)}`,
  });
  return h(
    "div",
    { class: "stack" },
    heading(
      "Schedules",
      "Each publishes one message to a topic at every tick of a cron line.",
      may("admin") && button("New schedule", () => scheduleForm(), "primary"),
    ),
    live(
      signal,
      () => listSchedules(signal),
      (schedules) =>
        schedules.total
          ? list(schedules)
          : empty(
              "No schedules yet",
              "Give a time and a payload, and workers or a trigger get it as they would any job.",
              may("admin") && button("Create a schedule", () => scheduleForm()),
            ),
    ),
  );
}
