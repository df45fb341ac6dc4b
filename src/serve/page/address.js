// All that the reader has chosen is in the URL's query, so any state of the page can be linked to.

const NAMES = ["view", "q", "namespace", "workload", "outcome", "range", "startup", "step", "at"];
// Each choice, and the one that it means nothing without.
const DEPENDS = { step: "startup", at: "step" };

export function chosen() {
  const query = new URLSearchParams(location.search);
  return Object.fromEntries(NAMES.map((name) => [name, query.get(name) ?? ""]));
}

/** The present address with some choices changed. An empty one is dropped. */
export function link(changes) {
  const all = { ...changes };
  for (const [name, parent] of Object.entries(DEPENDS)) {
    if (parent in all) all[name] ??= "";
  }
  return `?${new URLSearchParams(Object.entries({ ...chosen(), ...all }).filter(([, value]) => value))}`;
}

/** `passing` marks an entry of the history that the next such move replaces. */
export function go(address, { replace = false, passing = false } = {}) {
  const replaces = replace || (passing && history.state?.passing);
  history[replaces ? "replaceState" : "pushState"]({ passing }, "", address);
  dispatchEvent(new Event("choose"));
}
