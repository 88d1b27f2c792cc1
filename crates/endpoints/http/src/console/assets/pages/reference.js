// The API reference, drawn from the server's own `/openapi.json`. It needs no token.

import { ROOT } from "../api.js";
import { exampleOf, PLACEHOLDERS } from "../examples.js";
import { sentence } from "../format.js";
import { routesOf, Schemas } from "../openapi.js";
import { h, render } from "../ui/dom.js";
import {
  address,
  badge,
  card,
  curl,
  empty,
  filterBox,
  heading,
  link,
  muted,
  snippet,
} from "../ui/parts.js";

/** @import { Body, Description, Property, Route } from "../openapi.js" */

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
    const routes = routesOf(description);
    /** @type {Map<string, HTMLElement[]>} */
    const surfaces = new Map([...SURFACES.keys()].map((tag) => [tag, []]));
    for (const route of routes.values()) {
      const { method, path, operation } = route;
      const element = entry(route, () => detail(route, schemas, routes), wanted);
      const tag = operation.tags?.[0] ?? "other";
      surfaces.set(tag, [...(surfaces.get(tag) ?? []), element]);
      entries.push({ element, text: `${method} ${path} ${operation.summary}`.toLowerCase() });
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
    tokenHelp(),
    content,
  );
}

function tokenHelp() {
  return h(
    "section",
    { class: "stack", "aria-label": "Getting a token" },
    h(
      "p",
      {},
      prose(
        "The examples read your token from `$TOKEN`. Get one from whoever runs this server, or " +
          "from your own identity provider if the server trusts it. On the server, with the " +
          "`--data-dir` or `--config` that it runs with, this prints one:",
      ),
    ),
    snippet("export TOKEN=$(buslane token --org acme)"),
    h(
      "p",
      {},
      "Any token can ",
      link(["api", "mint_token"], "mint a narrower one"),
      " for a service or a browser.",
    ),
  );
}

/** Text in which backquotes mark code. */
function prose(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @param {Route} route
 * @param {() => HTMLElement} makeDetail Called when the entry is first opened.
 * @param {string} [wanted]
 */
function entry({ method, path, operation }, makeDetail, wanted) {
  const { operationId, summary } = operation;
  function ontoggle() {
    if (element.children.length === 1) element.append(makeDetail());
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
      h("code", {}, path),
      muted(prose(summary)),
    ),
  );
  return element;
}

/**
 * @param {Route} route
 * @param {Schemas} schemas
 * @param {Map<string, Route>} routes
 */
function detail(route, schemas, routes) {
  const {
    summary,
    description,
    parameters = [],
    requestBody,
    responses,
    security = [],
  } = route.operation;
  /** @param {Body} [body] */
  const schemaOf = (body) => Object.values(body?.content ?? {})[0]?.schema;
  const request = schemaOf(requestBody);
  const needsToken = security.some((option) => Object.keys(option).length > 0);
  const answers = Object.entries(responses);
  const refusals = answers.filter(([status]) => !status.startsWith("2"));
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
      example(route, routes, { body: request && schemas.example(request), needsToken }),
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

/**
 * The command, and what to do before running it.
 * @param {Route} route
 * @param {Map<string, Route>} routes
 * @param {{ body: unknown, needsToken: boolean }} defaults
 */
function example(route, routes, defaults) {
  const {
    path,
    body = defaults.body,
    after = [],
    note,
  } = exampleOf(route.operation.operationId, route.path);
  const steps = after.map((id, index) => {
    const { method, path } = routes.get(id) ?? { method: "", path: id };
    return [index > 0 && ", then ", link(["api", id], `${method} ${path}`)];
  });
  const replacements = [...PLACEHOLDERS]
    .filter(([word]) => JSON.stringify([path, body]).includes(word))
    .map(([word, field]) => ` Replace \`${word}\` with the \`${field}\` in the last answer.`);
  return h(
    "div",
    { class: "example stack" },
    steps.length > 0 && h("p", {}, "First run ", steps, ".", replacements.map(prose)),
    curl(route.method, path, { ...defaults, body }),
    note && h("p", {}, prose(note)),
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
