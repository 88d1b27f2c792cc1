// The API reference, drawn from the server's own `/openapi.json`. It needs no token.

import { ROOT } from "../api.js";
import { sentence } from "../format.js";
import { Schemas } from "../openapi.js";
import { h, render } from "../ui/dom.js";
import { address, badge, card, curl, empty, filterBox, heading, muted } from "../ui/parts.js";

/** @import { Body, Description, Operation, Property } from "../openapi.js" */

const SOURCE = new URL("openapi.json", ROOT);
/** In the order in which they are shown. Any other tag follows under its own name. */
const SURFACES = new Map([
  ["queue", "Queues and triggers"],
  ["pubsub", "Publish and request"],
  ["mq", "Streams and consumers"],
  ["kv", "Key-value"],
]);

/**
 * @param {AbortSignal} signal
 * @param {string} [wanted] The id of the operation to open.
 */
export function referencePage(signal, wanted) {
  const content = h("div", { class: "stack" }, h("p", { class: "loading" }, "Loading…"));
  /** @type {{ element: HTMLElement, text: string }[]} */
  const entries = [];
  const search = filterBox("Filter operations", (filter) => {
    for (const { element, text } of entries) element.hidden = !text.includes(filter);
  });

  async function load() {
    const response = await fetch(SOURCE, { signal });
    if (!response.ok) throw new Error(`The server answered ${response.status}`);
    /** @type {Description} */
    const description = await response.json();
    const schemas = new Schemas(description);
    /** @type {Map<string, HTMLElement[]>} */
    const surfaces = new Map([...SURFACES.keys()].map((tag) => [tag, []]));
    for (const [route, methods] of Object.entries(description.paths)) {
      for (const [method, operation] of Object.entries(methods)) {
        const element = entry(schemas, method.toUpperCase(), route, operation, wanted);
        const tag = operation.tags?.[0] ?? "other";
        surfaces.set(tag, [...(surfaces.get(tag) ?? []), element]);
        entries.push({ element, text: `${method} ${route} ${operation.summary}`.toLowerCase() });
      }
    }
    content.replaceChildren(
      ...[...surfaces].map(([tag, elements]) =>
        card(
          SURFACES.get(tag) ?? tag.replace(/^./, (first) => first.toUpperCase()),
          null,
          elements,
        ),
      ),
      empty("No operation matches", "The filter looks at methods, paths and summaries."),
    );
    content.querySelector("[open]")?.scrollIntoView();
  }
  load().catch((error) =>
    render(content, empty("The description cannot be loaded", sentence(error))),
  );

  return h(
    "div",
    { class: "stack reference" },
    heading(
      "API reference",
      [
        "Every route of this server, from ",
        h("a", { href: SOURCE.href }, "openapi.json"),
        ". The token alone names the org.",
      ],
      search,
    ),
    content,
  );
}

/** Text in which backquotes mark code. */
function prose(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @param {Schemas} schemas
 * @param {string} method
 * @param {string} route
 * @param {Operation} operation
 * @param {string} [wanted]
 */
function entry(schemas, method, route, operation, wanted) {
  const { operationId, summary } = operation;
  function ontoggle() {
    if (element.children.length === 1) element.append(detail(schemas, method, route, operation));
    // The address can be shared, and going back does not step through every operation.
    if (element.open && element.isConnected)
      history.replaceState(null, "", address(["api", operationId]));
  }
  const element = h(
    "details",
    { class: "operation", open: operationId === wanted, ontoggle },
    h(
      "summary",
      {},
      badge(method, method === "GET" ? "good" : method === "DELETE" ? "bad" : "warn"),
      h("code", {}, route),
      muted(prose(summary)),
    ),
  );
  return element;
}

/**
 * @param {Schemas} schemas
 * @param {string} method
 * @param {string} route
 * @param {Operation} operation
 */
function detail(
  schemas,
  method,
  route,
  { summary, description, parameters = [], requestBody, responses, security = [] },
) {
  /** @param {Body} [body] */
  const schemaOf = (body) => Object.values(body?.content ?? {})[0]?.schema;
  const request = schemaOf(requestBody);
  const needsToken = security.some((option) => Object.keys(option).length > 0);
  const answers = Object.entries(responses);
  const refusals = answers.filter(([status]) => !status.startsWith("2"));
  const path = route.slice(1).replace(/\{(\w+)\}/g, (_, name) => name.toUpperCase());
  const given = parameters.map(
    ({ name, in: place, required = false, description, schema = {} }) => ({
      name,
      type: `${schemas.typeName(schema)}, in the ${place}`,
      isRequired: required,
      description,
      depth: 0,
    }),
  );
  return h(
    "div",
    { class: "detail" },
    h(
      "div",
      {},
      h(
        "p",
        {},
        prose(
          [summary, description, !needsToken && "It needs no token."].filter(Boolean).join(" "),
        ),
      ),
      given.length > 0 && [h("h3", {}, "Parameters"), fields(given)],
      request && [h("h3", {}, "Body"), fields(schemas.properties(request))],
      answers
        .filter(([status]) => status.startsWith("2"))
        .map(([status, answer]) => [
          h("h3", {}, `Answer ${status}`),
          h("p", {}, prose(answer.description)),
          fields(schemas.properties(schemaOf(answer) ?? {})),
        ]),
    ),
    h(
      "div",
      {},
      h("h3", {}, "Example"),
      curl(method, path, { body: request && schemas.example(request), needsToken }),
      refusals.length > 0 && [
        h("h3", {}, "Refusals"),
        h(
          "dl",
          { class: "facts" },
          refusals.map(([status, { description }]) => [
            h("dt", {}, status === "default" ? "Other" : status),
            h("dd", {}, prose(description)),
          ]),
        ),
        h(
          "p",
          { class: "muted" },
          prose(
            "Each is a problem document with a stable `code` and a `detail` that names the cause.",
          ),
        ),
      ],
    ),
  );
}

/** @param {Property[]} properties */
function fields(properties) {
  return h(
    "dl",
    { class: "fields" },
    properties.map(({ name, type, isRequired, description, depth }) =>
      h(
        "div",
        { class: `depth-${depth}` },
        h("dt", {}, h("code", {}, name), muted(isRequired ? type : `${type}, optional`)),
        h("dd", {}, prose(description)),
      ),
    ),
  );
}
