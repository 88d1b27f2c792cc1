// Reading the part of OpenAPI 3.1 that the server's description uses.

/**
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {string | string[]} [type]
 * @property {string} [format]
 * @property {string} [description]
 * @property {unknown[]} [enum]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 * @property {Schema} [items]
 * @property {Schema | boolean} [additionalProperties]
 * @property {Schema[]} [allOf]
 * @property {Schema[]} [oneOf]
 */

/** @typedef {{ description?: string, content?: Record<string, { schema?: Schema }> }} Body */

/**
 * @typedef {object} Operation
 * @property {string} operationId
 * @property {string[]} [tags]
 * @property {string} [summary]
 * @property {string} [description]
 * @property {{ name: string, in: string, required?: boolean, description?: string, schema?: Schema }[]} [parameters]
 * @property {Body} [requestBody]
 * @property {Record<string, Body>} responses
 * @property {Record<string, string[]>[]} [security]
 */

/**
 * @typedef {object} Description
 * @property {{ version: string, description?: string }} info
 * @property {Record<string, Record<string, Operation>>} paths
 * @property {{ schemas: Record<string, Schema> }} components
 */

/** @typedef {{ name: string, type: string, isRequired: boolean, description?: string, depth: number }} Property */

/** @typedef {{ method: string, path: string, operation: Operation }} Route */

/**
 * @param {Description} description
 * @returns {Map<string, Route>} By operation id.
 */
export function routesOf({ paths }) {
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({
      method: method.toUpperCase(),
      path,
      operation,
    })),
  );
  return new Map(routes.map((route) => [route.operation.operationId, route]));
}

/** A schema that refers to itself would otherwise expand for ever. */
const MAX_DEPTH = 4;

export class Schemas {
  /** @param {Description} description */
  constructor(description) {
    this.named = description.components.schemas;
  }

  /**
   * Follows references, drops `null`, and merges alternatives, whose fields are then optional.
   * @param {Schema} schema
   * @returns {Schema}
   */
  resolve({ $ref, allOf, oneOf, ...own }) {
    const referred = $ref ? [this.named[$ref.split("/").at(-1) ?? ""] ?? {}] : undefined;
    const given = (referred ?? allOf ?? oneOf ?? []).filter(({ type }) => type !== "null");
    const parts = given.map((part) => this.resolve(part));
    if (!parts.length) return own;
    return Object.assign({}, ...parts, own, {
      properties: Object.assign({}, ...parts.map((part) => part.properties)),
      required: oneOf && parts.length > 1 ? [] : parts.flatMap((part) => part.required ?? []),
    });
  }

  /**
   * @param {Schema} given
   * @returns {string}
   */
  typeName(given) {
    const { type = [], format, items, additionalProperties, enum: values } = this.resolve(given);
    if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
    if (items) return `array of ${this.typeName(items)}`;
    if (typeof additionalProperties === "object")
      return `map of ${this.typeName(additionalProperties)}`;
    if (format === "date-time") return "time";
    return (
      [type]
        .flat()
        .filter((name) => name !== "null")
        .join(" | ") || "any"
    );
  }

  /**
   * Every field, the required ones first, each followed by those within it.
   * @param {Schema} given
   * @returns {Property[]}
   */
  properties(given, depth = 0) {
    const { items, properties = {}, required = [] } = this.resolve(given);
    if (depth > MAX_DEPTH) return [];
    if (items) return this.properties(items, depth);
    const names = new Set([...required, ...Object.keys(properties)]);
    return [...names].flatMap((name) => {
      const schema = properties[name] ?? {};
      const { description } = this.resolve(schema);
      const property = {
        name,
        type: this.typeName(schema),
        isRequired: required.includes(name),
        description,
        depth,
      };
      return [property, ...this.properties(schema, depth + 1)];
    });
  }

  /**
   * The smallest value that matches the schema.
   * @param {Schema} given
   * @returns {unknown}
   */
  example(given, name = "", depth = 0) {
    const schema = this.resolve(given);
    const { items, properties = {}, required = [] } = schema;
    if (schema.enum) return schema.enum[0];
    if (items) return [this.example(items, name, depth + 1)];
    const scalars = { string: name.toUpperCase(), integer: 1, number: 1, boolean: true };
    const scalar = Object.entries(scalars).find(([type]) => [schema.type].flat().includes(type));
    if (scalar) return scalar[1];
    const fields = depth > MAX_DEPTH ? [] : required;
    return Object.fromEntries(
      fields.map((field) => [field, this.example(properties[field] ?? {}, field, depth + 1)]),
    );
  }
}
