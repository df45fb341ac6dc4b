// What stands beside the list until a trace is chosen.

import { link } from "./address.js";
import { card, causes } from "./chart.js";
import { h } from "./dom.js";
import { hasOutcome } from "./filter.js";
import { capital, duration } from "./format.js";

export function summary(shown, { noun, outcomes }, terms) {
  const good = outcomes[1];
  const goodSteps = shown.filter(({ outcome }) => outcome === good).flatMap((trace) => trace.steps);
  return [
    h("div.title", {}, h("div", {}, h("h1", {}, `Recent ${noun}s`), h("span.muted", {}, "Choose one to see its waterfall."))),
    findings(shown),
    h("div.pair", {},
      card("Outcomes", null, table(["Outcome", "Count", "Median", "95th percentile"], [...outcomes, "stuck"].map((it) => outcome(it, shown)))),
      causes(`Largest causes in ${good} ${noun}s`, goodSteps, (step) => step.kind, terms)),
  ];
}

/** Each outcome has times of its own: those of a failure or of what is still running say nothing about a good one. */
function outcome(name, shown) {
  const times = shown.filter((trace) => hasOutcome(trace, name)).map((trace) => trace.durationSeconds);
  times.sort((first, second) => first - second);
  const percentile = (share) => (times.length ? duration(times[Math.ceil(share * times.length) - 1]) : "–");
  const label = name === "stuck" ? "Stuck, now or earlier" : capital(name);
  return [h("a.state", { href: link({ outcome: name }), "data-outcome": name }, label), times.length, percentile(0.5), percentile(0.95)];
}

function findings(shown) {
  const byCode = Map.groupBy(shown.filter((trace) => trace.findings.length), (trace) => trace.findings[0].code);
  const rows = [...byCode].sort(([, first], [, second]) => second.length - first.length).map(([code, [newest, ...others]]) =>
    h("div.found", {},
      h("a", { href: link({ q: code }) }, h("code", {}, code), ` × ${1 + others.length}`),
      h("span", {}, h("a", { href: link({ startup: newest.traceId }) }, newest.pod.name), `: ${newest.findings[0].summary}`)));
  return rows.length > 0 && card("What went wrong", h("span.muted", {}, "Each first finding, with its latest example"), h("div.body", {}, rows));
}

const table = (titles, rows) =>
  h("table", {},
    h("tr", {}, titles.map((title) => h("th", {}, title))),
    rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))));
