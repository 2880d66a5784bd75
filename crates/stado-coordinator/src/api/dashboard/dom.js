// Elements are only ever made here, from text. Nothing that a job or a vendor wrote is parsed.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

// Keeps unchanged nodes, so that a selection or a tooltip survives a refresh.
export function show(id, ...nodes) {
  const parent = document.getElementById(id);
  const wanted = nodes.flat(2).filter(Boolean);
  const focused = document.activeElement?.id;
  wanted.forEach((node, index) => {
    const present = parent.children[index];
    if (!present) parent.append(node);
    else if (!present.isEqualNode(node)) present.replaceWith(node);
  });
  while (parent.children.length > wanted.length) parent.lastChild.remove();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

// Stado's messages put commands in backticks.
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

export function pill(tone, text = tone) {
  return html("span", { class: `pill ${tone}` }, text);
}

// Each part is a tone and its share of the whole.
export function bar(parts) {
  const part = ([tone, share]) => {
    const span = html("span", { class: tone });
    span.style.width = `${Math.min(share, 1) * 100}%`;
    return span;
  };
  return html("span", { class: "bar" }, parts.map(part));
}

export function dollars(usd) {
  return usd.toLocaleString("en-US", { style: "currency", currency: "USD" });
}

export function counted(count, noun) {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

export function age(moment) {
  const minutes = Math.max(0, Math.floor((Date.now() - Date.parse(moment)) / 60000));
  if (minutes < 60) return minutes ? `${minutes}m` : "<1m";
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d`;
}
