// Dialogs and the forms in them. The browser's own modal keeps the focus in, and gives it back.

import { sentence } from "../format.js";
import { h, render } from "./dom.js";
import { button, toast } from "./parts.js";

/** @import { Child, Children } from "./dom.js" */

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string} [value]
 * @property {string} [placeholder]
 * @property {string} [hint]
 * @property {boolean} [required] Otherwise a field left blank has no value.
 * @property {number} [rows] Makes it a text area, whose text is not trimmed.
 * @property {boolean} [secret]
 * @property {boolean} [half] Lets it share a row.
 * @property {Record<string, string>} [choices] Labels by value.
 * @property {[string, string]} [when] Shows it only while that field has that value.
 * @property {(text: string) => unknown} [parse]
 */

/**
 * @param {string} title
 * @param {Children} content
 */
export function openDialog(title, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Something to read, and a button that closes it.
 * @param {string} title
 * @param {Children} content
 */
export function openNote(title, ...content) {
  const done = button("Done", () => dialog.close(), "primary");
  const dialog = openDialog(title, content, h("footer", {}, done));
  done.focus();
}

/** @param {Field} field */
function control({ name, value = "", placeholder, required, rows, secret, choices }) {
  const common = {
    name,
    placeholder,
    required,
    spellcheck: "false",
    autocomplete: "off",
    autocapitalize: "off",
  };
  if (choices) {
    const options = Object.entries(choices).map(([choice, label]) =>
      h("option", { value: choice, selected: choice === value }, label),
    );
    return h("select", { name }, options);
  }
  if (rows) return h("textarea", { ...common, rows }, value);
  return h("input", { ...common, value, type: secret ? "password" : "text" });
}

/**
 * Opens a form. If `action` fails, the form stays as it was typed and says why.
 * @param {object} form
 * @param {string} form.title
 * @param {Child} [form.intro]
 * @param {(Field | false)[]} [form.fields]
 * @param {string} [form.focus] The field to start in, if not the first.
 * @param {string} form.submit
 * @param {boolean} [form.danger]
 * @param {(values: Record<string, any>) => Promise<void | (() => void)>} form.action
 *   It may return the next step, which runs once this dialog has closed.
 * @param {() => unknown} [form.onCancel]
 */
export function openForm({ title, intro, fields = [], focus, submit, danger, action, onCancel }) {
  const rows = fields
    .filter((field) => field !== false)
    .map((field) => {
      const input = control(field);
      input.id = `field-${field.name}`;
      if (field.hint) input.setAttribute("aria-describedby", `${input.id}-hint`);
      const element = h(
        "div",
        { class: field.half ? "field half" : "field" },
        h("label", { for: input.id }, field.label),
        input,
        field.hint && h("small", { id: `${input.id}-hint` }, field.hint),
      );
      return { field, input, element };
    });

  function showRelevant() {
    for (const {
      field: { when },
      input,
      element,
    } of rows) {
      const decider = rows.find(({ field }) => field.name === when?.[0]);
      element.hidden = input.disabled = decider?.input.value !== when?.[1];
    }
  }

  function values() {
    /** @type {Record<string, unknown>} */
    const read = {};
    for (const { field, input } of rows) {
      const text = field.rows ? input.value : input.value.trim();
      if (input.disabled || (!text && !field.required)) continue;
      try {
        read[field.name] = field.parse ? field.parse(text) : text;
      } catch (cause) {
        input.focus();
        throw new Error(`${field.label}: ${cause instanceof Error ? cause.message : cause}`, {
          cause,
        });
      }
    }
    return read;
  }

  const problem = h("p", { class: "notice", role: "alert" });
  const confirm = h("button", { class: danger ? "primary danger" : "primary" }, submit);
  const cancel = button("Cancel", () => dialog.close());
  let [isBusy, isDone] = [false, false];

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    confirm.ariaBusy = "true";
    render(problem);
    try {
      const next = await action(values());
      isDone = true;
      dialog.close();
      next?.();
    } catch (error) {
      if (dialog.open) render(problem, sentence(error));
      else toast(sentence(error), "bad");
    }
    isBusy = false;
    confirm.ariaBusy = null;
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  }

  const form = h(
    "form",
    { onsubmit, onkeydown, onchange: showRelevant },
    typeof intro === "string" ? h("p", {}, intro) : intro,
    rows.map(({ element }) => element),
    problem,
    h("footer", {}, cancel, confirm),
  );
  showRelevant();
  const dialog = openDialog(title, form);
  dialog.addEventListener("close", () => isDone || isBusy || onCancel?.());
  const first = rows.find(({ field }) => field.name === focus) ?? rows[0];
  (first?.input ?? (danger ? cancel : confirm)).focus();
}

/**
 * Asks before something that cannot be undone.
 * @param {string} verb
 * @param {string} what
 * @param {string} consequence
 * @param {() => Promise<void>} action
 */
export function confirmLoss(verb, what, consequence, action) {
  const intro = `${consequence} This cannot be undone.`;
  openForm({ title: `${verb} ${what}?`, intro, submit: verb, danger: true, action });
}
