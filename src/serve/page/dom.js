// Views build a fresh tree each time, and `patch` applies the difference, so focus, scroll and selection stay.

const present = (value) => value !== undefined && value !== null && value !== false && value !== "";

/** An element from "tag.class.class". Strings among the children become text nodes, never markup. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) set(element, name, value);
  }
  element.append(...children.flat(Infinity).filter(present));
  return element;
}

/** Makes the children of `parent` equal to `fresh`. An element with a `data-key` keeps its identity. */
export function patch(parent, fresh) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const reused = fresh.map((node) => spare.get(identity(node))?.shift());
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  fresh.forEach((node, index) => {
    const old = reused[index];
    if (old && !old.isEqualNode(node)) update(old, node);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
  });
}

function identity(node) {
  return node.dataset?.key ?? `${node.nodeName}.${node.className}`;
}

function update(old, fresh) {
  if (old instanceof Text) {
    old.textContent = fresh.textContent;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  patch(old, [...fresh.childNodes]);
}

function set(element, name, value) {
  // The content security policy forbids the attribute, and allows the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}
