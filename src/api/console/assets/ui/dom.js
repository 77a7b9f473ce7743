// Building and updating the page. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * An element. An attribute that is `false` or `undefined` is left out, and a function under `onclick` is a listener.
 *
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));
}

/** A link that opens apart from the console, if `address` is one for the web or for mail. */
export function externalLink(/** @type {string} */ address, /** @type {Child[]} */ ...children) {
  const url = URL.parse(address);
  if (!url || !["http:", "https:", "mailto:"].includes(url.protocol)) return undefined;
  return h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, ...children);
}

/**
 * Makes these the parent's children. Those that are there already are not moved, so they keep their focus and scroll.
 *
 * @param {Element} parent @param {Child[]} children
 */
export function arrange(parent, ...children) {
  const wanted = nodes(children);
  const kept = new Set(wanted);
  for (const child of [...parent.childNodes]) if (!kept.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Makes the parent's children look like these, and changes only what differs, so that focus, a selection and a click
 * that is under way all survive. A listener must not depend on anything that its element does not show.
 *
 * @param {Node} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  for (const [index, node] of wanted.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) continue;
    else if (old instanceof Text && node instanceof Text && node.data.startsWith(old.data)) {
      old.appendData(node.data.slice(old.length));
    } else if (sameTag(old, node)) patch(old, ...node.childNodes);
    else old.replaceWith(node);
  }
}

/** A button's words say what its listener does, so one with other words is another button. */
function sameTag(/** @type {Node} */ a, /** @type {Node} */ b) {
  return a instanceof Element && !(a instanceof HTMLButtonElement) && a.cloneNode().isEqualNode(b.cloneNode());
}

/** Returns a function that asks for `draw` before the next frame, once however often it is called. */
export function eachFrame(/** @type {() => void} */ draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

/**
 * A listener for a button that goes when it has acted. The second half of a double click would land on whatever took its place.
 *
 * @param {() => unknown} act
 */
export function onSingleClick(act) {
  return (/** @type {Event} */ event) => (event instanceof UIEvent && event.detail > 1) || act();
}

/** An element of `index.html`. @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
