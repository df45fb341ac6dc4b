// Which traces the reader's filters let through.

import { podName, workload } from "./format.js";

export const FILTERS = ["q", "namespace", "workload", "outcome"];
// The ids of sandboxes, images and pods, and the suffix of a generated name.
const GENERATED = /\b[\da-f][\da-f-]{11,}\b|-[bcdfghjklmnpqrstvwxz2456789]{5}\b/g;
const SHORTEST_ID = 8;

export const inTrouble = (trace) => trace.stuck || trace.outcome === "failed" || trace.findings.length > 0;

/** Beside its one outcome, a trace may be in trouble and stuck. */
export const hasOutcome = (trace, outcome) =>
  outcome === "trouble" ? inTrouble(trace) : outcome === "stuck" ? trace.stuck : trace.outcome === outcome;

export function matches(trace, choice) {
  return (
    (!choice.namespace || trace.pod.namespace === choice.namespace) &&
    (!choice.workload || workload(trace) === choice.workload) &&
    (!choice.outcome || hasOutcome(trace, choice.outcome)) &&
    (!choice.q || hasWords(trace, choice.q.toLowerCase().split(/\s+/)))
  );
}

/** A hash is found only by a word that is clearly meant for it, or "db" would find a tenth of all pods. */
function hasWords(trace, words) {
  const { pod, traceId, steps, findings, outcome, stuck } = trace;
  const failures = steps.flatMap((step) => [step.reason, step.message]);
  const texts = [podName(trace), outcome, stuck ? "stuck" : "", ...failures, ...findings.flatMap((it) => [it.code, it.summary])];
  const prose = texts.join(" ").replaceAll(pod.name, workload(trace)).toLowerCase().replace(GENERATED, "");
  const names = [pod.name, podName(trace)];
  const identifies = (word) =>
    names.some((name) => name.startsWith(word) || name.split("-").includes(word)) ||
    (word.length >= SHORTEST_ID && [traceId, ...texts].some((text) => text.toLowerCase().includes(word)));
  return words.every((word) => prose.includes(word) || identifies(word));
}
