// What every page uses: building elements, and calling the service.

export const byId = (id) => document.getElementById(id);

// Children are nodes or text, and never HTML, so that what users typed stays text.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), guarded(value));
    else node.setAttribute(name, value);
  }
  show(node, ...children);
  return node;
}

export const show = (node, ...children) => node.replaceChildren(...children.flat().filter(Boolean));
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const hint = (text) => html("p", { class: "hint" }, text);

export const guarded = (action) => async (event) => {
  byId("problem").hidden = true;
  try {
    await action(event);
  } catch (error) {
    if (error.name === "AbortError") return;
    Object.assign(byId("problem"), { textContent: error.message, hidden: false }).scrollIntoView({ block: "nearest" });
  }
};

export async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${encodeURI(key)}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("key-form").hidden = false;
    byId("key").focus();
  }
  const body = await response.json().catch(() => ({}));
  const detail = body.detail ?? body.error?.message ?? `The service answered ${response.status}.`;
  const message = response.status === 401 && !key ? "This service takes an API key." : detail;
  throw Object.assign(new Error(message), { status: response.status });
}

export const read = async (path, options) => (await call(path, options)).json();
