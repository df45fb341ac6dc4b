// One startup, termination or rollout: its figures, what to change, and where the time went.

import { badge, card, causes, figures } from "./chart.js";
import { h } from "./dom.js";
import { ahead, duration, epoch, isWait, moment, stepName, sum } from "./format.js";
import { waterfall } from "./waterfall.js";

export function details(startup, choice, settings, { noun }) {
  const { steps, sliSeconds, outcome } = startup;
  const failures = sum(steps.filter((step) => step.outcome === "error").map((step) => step.count));
  return [
    title(startup, settings),
    startup.findings.map(({ code, summary }) => h("p.note.finding", {}, h("span", {}, summary), h("code.muted", {}, code))),
    notes(startup),
    figures([
      [{ ready: "Time to Ready", starting: "So far" }[outcome] ?? "Duration", duration(startup.durationSeconds)],
      ["Spent waiting", duration(sum(steps.filter(isWait).map((step) => step.criticalSeconds)))],
      sliSeconds !== undefined && ["Official startup SLI", duration(sliSeconds), "Kubernetes' own measure, without pulls, init containers or readiness"],
      ...(startup.figures ?? [["Failed attempts", failures]]),
    ]),
    h("div.pair", {}, advice(startup, noun), causes("Largest causes", steps, noun === "rollout" ? (step) => step.kind : stepName, settings.terms)),
    waterfall(startup, choice, settings.terms),
    h("p.muted", {}, "Trace ", h("code", {}, startup.traceId), ` · Sources: ${startup.sources.join(", ")}`),
  ];
}

function title({ pod, origin, outcome, stuck, start, end, traceId }, { traceUrl }) {
  const facts = [pod.namespace, origin ?? `${pod.workloadKind} ${pod.workloadName}`.trim(), pod.node, `began ${moment(epoch(start))}`];
  const href = traceUrl?.replaceAll("{traceId}", encodeURIComponent(traceId));
  return h("div.title", {},
    h("div", {},
      h("h1", {}, h("span", {}, pod.name), badge(outcome), stuck && badge("stuck", end ? "was stuck" : "stuck")),
      h("span.muted", { title: start }, facts.filter(Boolean).join(" · "))),
    href && h("a.button", { href, target: "_blank", rel: "noreferrer" }, "Open trace ↗"));
}

function notes({ remark, currentStep, reason, message, trigger, firstTraceId, reconstructed, clockSkewSeconds, omittedSteps }) {
  return [
    remark,
    currentStep && [`Now in ${stepName(currentStep)}${ahead(currentStep) ? `, behind ${ahead(currentStep)}` : ""}.`, reason && ` Last failure: ${reason}. ${message}`],
    trigger && [`A restart (${trigger}). `, h("a", { href: `?startup=${encodeURIComponent(firstTraceId)}` }, "First startup")],
    reconstructed && "The agent missed a part of it, which was rebuilt from what was left to see.",
    clockSkewSeconds && `The API server's clock is at least ${duration(clockSkewSeconds)} ahead of the node's.`,
    omittedSteps && `${omittedSteps} more steps were past the limit for one trace.`,
  ].filter(Boolean).map((note) => h("p.note", {}, note));
}

function advice(startup, noun) {
  const items = startup.advice.map((each) =>
    h("div.advice", {},
      h("div", {}, each.summary),
      h("div.saving", {}, promise(each)),
      each.caution && h("div.muted", {}, `Caution: ${each.caution}`),
      each.field && h("code.muted", {}, each.field)));
  const none = startup.end ? `podspan knows of no setting that would have shortened this ${noun}.` : "None yet.";
  return card("What to change", null, h("div.body", {}, items.length ? items : h("span.muted", {}, none)));
}

function promise({ unblocks, savingSeconds: estimate, savingLowSeconds: low, savingHighSeconds: high }) {
  if (unblocks) return "Lets it start at all";
  if (!low && estimate < high / 2) return `Saves about ${estimate.toFixed(1)} s (0 to ${high.toFixed(1)} s)`;
  return `Saves ${low ? low.toFixed(1) : "up"} to ${high.toFixed(1)} s`;
}
