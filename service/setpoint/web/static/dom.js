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

// Changes only what differs, so that focus, selection and scrolling outlive a refresh.
export function patch(parent, children) {
  const [olds, fresh] = [[...parent.childNodes], present(children)];
  for (const [index, node] of fresh.entries()) {
    if (olds[index]) morph(olds[index], node);
    else parent.append(node);
  }
  for (const node of olds.slice(fresh.length)) node.remove();
}

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.hasAttribute("data-foreign")) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) === value) continue;
      if (name === "style")
        old.style.cssText = value; // The content security policy forbids the attribute itself.
      else old.setAttribute(name, value);
    }
    if (old.nodeName === "INPUT" && old !== document.activeElement) old.value = fresh.value;
    patch(old, [...fresh.childNodes]);
  }
}

function present(children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false);
  return kept.map((child) => (child instanceof Node ? child : new Text(child)));
}
