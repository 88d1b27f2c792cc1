// Building and updating elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */

/**
 * A function is a handler, such as `onclick`. `false` and `undefined` leave an attribute out.
 * @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes
 */

const HANDLERS = ["onclick", "oninput", "onpointermove", "onpointerleave"];

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (!child) return [];
  return [typeof child === "string" ? new Text(child) : child];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Children} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes an element's children like the given ones, changing only what differs, so that focus,
 * selection and typed text survive a refresh. An element with a `data-key` is only ever updated
 * from one with the same key: a focused button cannot come to belong to another row.
 * @param {Element} parent
 * @param {Children} children
 */
export function render(parent, ...children) {
  const wanted = nodes(children);
  const [keyed, plain] = [new Map(), /** @type {Node[]} */ ([])];
  for (const node of parent.childNodes) {
    if (keyOf(node)) keyed.set(keyOf(node), node);
    else plain.push(node);
  }
  const placed = wanted.map((node) => {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : plain.shift();
    return old?.nodeName === node.nodeName ? update(old, node) : node;
  });
  const kept = new Set(placed);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();

  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const node of placed) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
    render(old, [...fresh.childNodes]);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}
