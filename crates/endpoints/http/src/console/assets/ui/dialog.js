// Dialogs and the forms in them. The browser's own modal keeps the focus in, and gives it back.

import { duration, parseDuration, sentence } from "../format.js";
import { h, render } from "./dom.js";
import { button, snippet, toast } from "./parts.js";

/** @import { Child, Children } from "./dom.js" */

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string} [value]
 * @property {string} [placeholder]
 * @property {string} [fallback] The placeholder, and the text that counts if `value` is cleared.
 * @property {unknown} [cleared] What it yields if `value` is cleared, where no text says that.
 * @property {string} [hint]
 * @property {boolean} [required] Otherwise a field left blank has no value.
 * @property {number} [rows] Makes it a text area, whose text is not trimmed.
 * @property {boolean} [secret]
 * @property {boolean} [half] Lets it share a row.
 * @property {Record<string, string>} [choices] Labels by value.
 * @property {[string, ...string[]]} [when] Shows it only while that field has one of these values.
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

/**
 * A secret that cannot be shown again. The focus is on the text, where a stray Enter does nothing.
 * @param {string} title
 * @param {string} advice
 * @param {string} secret
 */
export function openSecret(title, advice, secret) {
  const text = snippet(secret);
  openNote(title, h("p", {}, `${advice} It is not shown again.`), text);
  text.querySelector("pre")?.focus();
}

/** @param {Field} field */
function control({ name, value = "", placeholder, fallback, required, rows, secret, choices }) {
  const common = {
    name,
    placeholder: placeholder ?? fallback,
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
 * @param {boolean} [form.changesOnly] Leaves out each optional text that is as it was.
 * @param {string} form.submit
 * @param {string} [form.dismiss] For where "Cancel" would be ambiguous.
 * @param {boolean} [form.danger]
 * @param {(values: Record<string, any>) => Promise<void | (() => unknown)>} form.action
 *   It may return the next step, which runs once this dialog has closed.
 * @param {() => unknown} [form.onCancel]
 */
export function openForm({
  title,
  intro,
  fields = [],
  focus,
  changesOnly,
  submit,
  dismiss = "Cancel",
  danger,
  action,
  onCancel,
}) {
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
      return { field, input, element, initial: input.value };
    });

  function showRelevant() {
    for (const { field, input, element } of rows) {
      const [name, ...wanted] = field.when ?? [];
      const decider = rows.find(({ field }) => field.name === name)?.input;
      if (decider)
        element.hidden = input.disabled = decider.disabled || !wanted.includes(decider.value);
    }
  }

  function values() {
    /** @type {Record<string, unknown>} */
    const read = {};
    for (const { field, input, initial } of rows) {
      if (input.disabled) continue;
      let text = field.rows ? input.value : input.value.trim();
      if (field.choices ? !text : !field.required) {
        if (text === initial && (changesOnly || !text)) continue;
        // To the API an absent setting means "as it is", so a cleared one needs a value.
        if (!text && "cleared" in field) read[field.name] = field.cleared;
        text ||= field.fallback ?? "";
        if (!text) continue;
      }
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

  /**
   * The API names a field as it is in JSON, and gives its durations in milliseconds.
   * @param {unknown} error
   */
  function explain(error) {
    const text = error instanceof Error ? error.message : String(error);
    const [, name, rule = ""] = text.match(/^(?:\w+\.)*(\w+)(?::| (?=must ))\s*(.*)/s) ?? [];
    const row = rows.find(({ field, input }) => field.name === name && !input.disabled);
    if (!row) return sentence(text);
    row.input.focus();
    const isDuration = row.field.parse === parseDuration;
    const readable = isDuration ? rule.replace(/\b\d+\b/g, (ms) => duration(Number(ms))) : rule;
    return sentence(`${row.field.label}: ${readable}`);
  }

  const problem = h("p", { class: "notice", role: "alert" });
  /** The click that opened this form may have a second half. @param {MouseEvent} event */
  const onclick = (event) => event.detail < 2;
  const confirm = h("button", { class: danger ? "primary danger" : "primary", onclick }, submit);
  const cancel = button(dismiss, () => dialog.close());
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
      if (dialog.open) render(problem, explain(error));
      else toast(explain(error), "bad");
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
