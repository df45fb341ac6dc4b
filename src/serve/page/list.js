// The list of traces.

import { link } from "./address.js";
import { empty } from "./chart.js";
import { h } from "./dom.js";
import { capital, duration, epoch, moment, stepName } from "./format.js";

export function list(rows, total, waiting, choice, { noun, none }) {
  const count = `${rows.length + waiting < total ? `${rows.length} of ` : ""}${total} ${noun}${total === 1 ? "" : "s"}`;
  return h("nav.list", { "aria-label": `${capital(noun)}s` },
    h("div.count", {}, count, waiting ? h("button.release", {}, `Show ${waiting} new`) : h("span", {}, "newest first")),
    rows.map((trace) => row(trace, trace.traceId === choice.startup)),
    !rows.length && empty(total ? `No ${noun} matches these filters.` : none));
}

function row(trace, selected) {
  const { pod, traceId, outcome, stuck, end, findings } = trace;
  const state = stuck && !end ? "stuck" : outcome;
  const href = link({ startup: traceId });
  return h("a.row.entry", { "data-key": traceId, href, "aria-current": selected, tabindex: -1 },
    h("span.name", {}, pod.name),
    h("span.number", {}, duration(trace.durationSeconds)),
    h(`span.lead.clip${findings.length ? "" : ".muted"}`, { title: lead(trace) }, lead(trace)),
    h("span.muted.clip", { title: pod.namespace },
      h("span.state", { "data-outcome": state }, state),
      stuck && end && [" · ", h("span", { "data-outcome": "stuck" }, "was stuck")],
      ` · ${pod.namespace}`),
    h("span.number.muted", {}, moment(epoch(trace.start))));
}

function lead({ findings, currentStep, steps }) {
  if (findings.length) return findings[0].summary;
  if (currentStep) return `Now in ${stepName(currentStep)}`;
  const [longest] = steps.toSorted((first, second) => second.criticalSeconds - first.criticalSeconds);
  return longest ? `Longest step: ${stepName(longest)}` : "No steps";
}
