// Making, changing, running and deleting a schedule.

import { withPrefix } from "../access.js";
import { getKeepingPayloads, path, refuseIfPresent, write } from "../api.js";
import { clock, headerLines } from "../format.js";
import { withPayload } from "../json.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { toast } from "../ui/parts.js";
import { HEADERS_FIELD, KEY_FIELD, payloadFields, payloadJson } from "./fields.js";

/** @import { Schedule } from "../types.js" */

/** A list has parsed its payloads, so the form reads the exact one. @param {Schedule} schedule */
export async function editSchedule({ name }) {
  scheduleForm(await getKeepingPayloads(path`queue/schedule/${name}`, 1));
}

/** @param {Schedule} [schedule] Absent for a new one. */
export function scheduleForm(schedule) {
  openForm({
    title: schedule ? `Settings of ${schedule.name}` : "New schedule",
    submit: schedule ? "Save" : "Create",
    changesOnly: true,
    fields: [
      !schedule && {
        name: "name",
        label: "Name",
        required: true,
        half: true,
        placeholder: withPrefix("report"),
      },
      { name: "topic", label: "Topic", required: true, half: !schedule, value: schedule?.topic },
      {
        name: "cron",
        label: "Cron line",
        required: true,
        half: true,
        value: schedule?.cron,
        placeholder: "0 6 * * mon-fri",
        hint: "Or @hourly, @daily or @every 90s.",
      },
      {
        name: "timezone",
        label: "Time zone",
        half: true,
        value: schedule?.timezone,
        fallback: "UTC",
        hint: "Such as Europe/Berlin.",
      },
      ...payloadFields(schedule),
      { ...KEY_FIELD, value: schedule?.partitionKey, cleared: "" },
      { ...HEADERS_FIELD, value: schedule && headerLines(schedule.headers), cleared: {} },
    ],
    async action({ name = schedule?.name, payload, ...settings }) {
      const route = path`queue/schedule/${name}`;
      const body = withPayload(settings, payloadJson(payload, settings.encoding));
      if (!schedule) await refuseIfPresent(route, name);
      const { nextRunAt } = await write("PUT", route, body);
      const next = nextRunAt ? `next runs at ${clock(nextRunAt)}` : "is paused";
      toast(`${schedule ? "Saved" : "Created"} ${name}, which ${next}`);
    },
  });
}

/** @param {Schedule} schedule */
export function runSchedule({ name, topic }) {
  openForm({
    title: `Run ${name} now?`,
    intro: `This publishes one message to ${topic}. The next run stays as planned.`,
    submit: "Run",
    async action() {
      const { messageId } = await write("POST", path`queue/schedule/${name}/run`);
      toast(`Published ${messageId} to ${topic}`);
    },
  });
}

/** @param {Schedule} schedule */
export function deleteSchedule({ name }) {
  confirmLoss("Delete", `the schedule ${name}`, "Its topic and messages stay.", async () => {
    await write("DELETE", path`queue/schedule/${name}`);
    toast(`Deleted ${name}`);
  });
}
