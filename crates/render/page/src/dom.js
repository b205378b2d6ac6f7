// Elements are built from nodes and strings, never from markup, so names and source always stay text.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @param {Element} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flat(child) {
  return Array.isArray(child) ? child.flatMap(flat) : child ? [child] : [];
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, typeof attributes === "string" ? { class: attributes || null } : attributes);
  element.append(...flat(children));
  return element;
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  element.append(...flat(children));
  return element;
}

/**
 * Replaces an element's children. The focus goes to the child that has the same `data-focus`, or else to the first link.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const active = document.activeElement;
  const hadFocus = active instanceof HTMLElement && active !== element && element.contains(active);
  const key = hadFocus && active.dataset.focus;
  element.replaceChildren(...flat(children));
  if (!hadFocus) return;
  const namesake = key && element.querySelector(`[data-focus="${CSS.escape(key)}"]`);
  const successor = active.isConnected ? active : namesake || element.querySelector("a");
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * @param {string | Attributes} attributes
 * @param {() => void} action
 * @param {Child[]} children
 */
export function button(attributes, action, ...children) {
  const element = h("button", attributes, children);
  element.type = "button";
  element.addEventListener("click", action);
  return element;
}

/**
 * `compute`, which runs again only when an argument differs from the last time.
 * @template {unknown[]} Args
 * @template Result
 * @param {(...args: Args) => Result} compute
 * @returns {(...args: Args) => Result}
 */
export function remembered(compute) {
  /** @type {{args: Args, result: Result} | null} */
  let last = null;
  return (...args) => {
    if (!last || last.args.some((arg, index) => arg !== args[index]))
      last = { args, result: compute(...args) };
    return last.result;
  };
}
