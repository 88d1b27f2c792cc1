// Binding a topic to an outside broker, and unbinding it.

import { get, path, unless, write } from "../api.js";
import { DIRECTIONS } from "../ui/binding.js";
import { openForm, openNote } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { toast } from "../ui/parts.js";

/** @import { Binding } from "../types.js" */
/** @typedef {{ name: string, binding: Binding }} BoundTopic */

/** @param {BoundTopic} [bound] Absent for a new binding. */
export async function bindingForm(bound) {
  /** @type {{ backends: { name: string, kind: string, dedicated: boolean }[] }} */
  const { backends } = await get("queue/backend");
  if (!backends.length) {
    const advice = "The server's configuration gives this org none. Ask your operator to add one.";
    return openNote("No backend to bind to", h("p", {}, advice));
  }
  openForm({
    title: bound ? `Binding of ${bound.name}` : "New binding",
    submit: bound ? "Save" : "Bind",
    fields: [
      !bound && { name: "topic", label: "Topic", required: true, hint: "It is made if need be." },
      {
        name: "backend",
        label: "Backend",
        half: true,
        value: bound?.binding.backend,
        choices: Object.fromEntries(backends.map(({ name, kind }) => [name, `${name} (${kind})`])),
      },
      {
        name: "direction",
        label: "Direction",
        half: true,
        value: bound?.binding.direction,
        choices: DIRECTIONS,
      },
      {
        name: "name",
        label: "Outside name",
        when: ["backend", ...backends.filter(({ dedicated }) => dedicated).map(({ name }) => name)],
        value: bound?.binding.name,
        placeholder: "Derived from the org and the topic",
        hint: "A queue or topic on that broker.",
      },
    ],
    async action({ topic = bound?.name, ...binding }) {
      const route = path`queue/topic/${topic}`;
      const present = !bound && (await unless(get(route), 404))?.binding;
      if (present) {
        throw new Error(
          `The topic ${topic} is already bound to ${present.backend}. Edit that binding, or unbind it first`,
        );
      }
      const { state } = (await write("PUT", route, { binding })).binding;
      if (state === "failing")
        toast(`Bound ${topic} to ${binding.backend}, but it is failing`, "warn");
      else toast(`Bound ${topic} to ${binding.backend}`);
    },
  });
}

/** @param {BoundTopic} bound */
export function unbind({ name, binding }) {
  openForm({
    title: `Unbind ${name}?`,
    intro: `The topic and its messages stay. Nothing more passes between it and ${binding.backend}.`,
    submit: "Unbind",
    danger: true,
    async action() {
      await write("PUT", path`queue/topic/${name}`, { binding: null });
      toast(`Unbound ${name}`);
    },
  });
}
