// All that the reader has chosen is in the URL's query, so any state of the page can be linked to.

const NAMES = ["view", "q", "namespace", "outcome", "range", "startup", "step"];

export function chosen() {
  const query = new URLSearchParams(location.search);
  return Object.fromEntries(NAMES.map((name) => [name, query.get(name) ?? ""]));
}

/** The present address with some choices changed. An empty one is dropped. */
export function link(changes) {
  return `?${new URLSearchParams(Object.entries({ ...chosen(), ...changes }).filter(([, value]) => value))}`;
}

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}
