// Building elements, and bringing the page in line with them. Strings only ever become text nodes or attribute values.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("td.name", {title}, ...children)`. Attributes and children that are false, null or empty are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value || value === 0) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** Changes only what differs, so that scroll, focus and selection stay. `data-key` tells list items apart. */
export function show(id, ...children) {
  patchChildren(document.getElementById(id), [...h("div", children).childNodes]);
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...fresh.childNodes]);
}

/** Nodes with no key of their own are matched by kind and order. */
function byKey(nodes) {
  const counts = new Map();
  return new Map(nodes.map((node) => {
    const kind = node.dataset?.key ?? `${node.nodeName}.${node.classList?.[0]}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  }));
}

function patchChildren(parent, children) {
  const [old, fresh] = [byKey([...parent.childNodes]), byKey(children)];
  for (const [key, node] of old) {
    if (fresh.has(key)) patch(node, fresh.get(key));
    else node.remove();
  }
  const inUse = [document.activeElement, getSelection().anchorNode];
  let next = parent.firstChild;
  for (const key of fresh.keys()) {
    const node = old.get(key) ?? fresh.get(key);
    // Moving a node takes its focus and selection, so the others move around it.
    const stays = node === next || (node.parentNode === parent && inUse.some((used) => node.contains(used)));
    if (!stays) {
      parent.insertBefore(node, next);
      continue;
    }
    while (next !== node) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    next = node.nextSibling;
  }
}
