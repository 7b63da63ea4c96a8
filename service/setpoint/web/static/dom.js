// Every element is built here. Strings only ever become text nodes, so nothing from a spec or an event is markup.

export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name === "class") element.classList.add(value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

// Changes only what differs, so that selection and scrolling outlive a refresh.
// An element with an `id` or a `data-key` never turns into another, and the focus follows it when it moves.
export function patch(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, present(children));
  if (document.activeElement === focused) return;
  const successor = () => [...parent.querySelectorAll("[data-key]")].find((it) => keyOf(it) === keyOf(focused));
  (focused.isConnected ? focused : successor())?.focus({ preventScroll: true });
}

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function patchChildren(parent, children) {
  const unused = Map.groupBy(parent.childNodes, keyOf);
  const nodes = children.map((fresh) => {
    const old = unused.get(keyOf(fresh))?.shift();
    return old ? morph(old, fresh) : fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  for (const [index, node] of nodes.entries()) {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  }
}

function morph(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.hasAttribute("data-foreign")) {
    if (old.nodeName === "DETAILS") fresh.open = old.open;
    copyAttributes(old, fresh);
    patchChildren(old, [...fresh.childNodes]);
  }
  return old;
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style")
      old.style.cssText = value; // The content security policy forbids the attribute itself.
    else old.setAttribute(name, value);
  }
}

function present(children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false);
  return kept.map((child) => (child instanceof Node ? child : new Text(child)));
}
