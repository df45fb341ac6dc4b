// The list of startups, and the summary that stands beside it until one is chosen.

import { link } from "./address.js";
import { causes, empty, figures } from "./chart.js";
import { h } from "./dom.js";
import { clock, duration, epoch, podName, stepName } from "./format.js";

export function matches(startup, { q, namespace, outcome }) {
  const { pod, traceId, steps, findings } = startup;
  const reasons = [...steps.map((step) => step.reason), ...findings.map((finding) => finding.code)];
  const text = [podName(startup), pod.workloadName, traceId, ...reasons].join(" ").toLowerCase();
  return (
    (!namespace || pod.namespace === namespace) &&
    (!outcome || startup.outcome === outcome) &&
    q.toLowerCase().split(/\s+/).every((word) => text.includes(word))
  );
}

export function list(shown, total, choice, { noun, none }) {
  const count = `${shown.length < total ? `${shown.length} of ` : ""}${total} ${noun}${total === 1 ? "" : "s"}`;
  return h("nav.list", { "aria-label": `${noun[0].toUpperCase()}${noun.slice(1)}s` },
    h("div.count", {}, count, h("span", {}, "newest first")),
    shown.map((startup) => row(startup, startup.traceId === choice.startup)),
    !shown.length && empty(total ? `No ${noun} matches these filters.` : none));
}

function row(startup, selected) {
  const { pod, traceId, outcome, currentStep } = startup;
  const failure = startup.steps.findLast((step) => step.outcome === "error");
  const remark = startup.findings[0]?.code ?? (currentStep ? stepName(currentStep) : failure?.reason);
  const state = startup.stuck && !startup.end ? "stuck" : outcome;
  return h("a.row.entry", { "data-key": traceId, href: link({ startup: traceId, step: "" }), "aria-current": selected },
    h("span.name.clip", { title: pod.name }, pod.name),
    h("span.number", {}, duration(startup.durationSeconds)),
    h("span.muted.clip", {},
      h("span.state", { "data-outcome": state }, state), ` · ${pod.namespace}`, remark && ` · ${remark}`),
    h("span.number.muted", {}, clock(epoch(startup.start))));
}

export function overview(shown, { noun, outcomes: [underWay, good] }) {
  const times = shown.filter(({ outcome }) => outcome === good).map((startup) => startup.durationSeconds);
  times.sort((first, second) => first - second);
  const percentile = (share) => (times.length ? duration(times[Math.ceil(share * times.length) - 1]) : "–");
  const count = (outcome) => [outcome[0].toUpperCase() + outcome.slice(1), shown.filter((it) => it.outcome === outcome).length];
  return [
    h("div.title", {}, h("div", {}, h("h1", {}, `Recent ${noun}s`), h("span.muted", {}, "Choose one to see its waterfall."))),
    figures([
      count(underWay),
      count(good),
      good !== "stopped" && count("failed"),
      [good === "ready" ? "Median to Ready" : "Median", percentile(0.5)],
      ["95th percentile", percentile(0.95)],
    ]),
    causes(shown.flatMap((startup) => startup.steps), (step) => step.kind),
  ];
}
