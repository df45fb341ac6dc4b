// A startup's steps as a tree on a time axis.

import { link } from "./address.js";
import { card, legend, scale, term } from "./chart.js";
import { h } from "./dom.js";
import { ahead, duration, epoch, extent, nature } from "./format.js";

const SEEN_RUNNING_SECONDS = 0.1;
const LOST = "The step in this link is gone: what a step is can change as more becomes known.";

export function waterfall(startup, choice, terms = {}) {
  const linked = startup.steps.find((step) => step.id === choice.step);
  const opened = linked ?? (choice.at ? beganNearest(startup.steps, Number(choice.at)) : undefined);
  const time = scale(extent(startup));
  const children = Map.groupBy(startup.steps, (step) => step.parentId);
  const below = (id) => children.get(id) ?? [];
  const isCritical = (step) => step.criticalSeconds > 0 || below(step.id).some(isCritical);

  const rows = (step, depth) => {
    const part = extent(startup, step);
    const [open, critical] = [step === opened, isCritical(step)];
    const href = link(open ? { step: "" } : { step: step.id, at: step.end ? "" : part.from.toFixed(3) });
    return [
      h(`a.row.lane.step${critical ? "" : ".aside"}`, { "data-key": step.id, href, "aria-expanded": `${open}`, tabindex: -1 },
        h("span.label", { style: `--depth: ${depth}` },
          h("i.mark", critical ? { role: "img", "aria-label": "On the critical path" } : {}),
          step.kind,
          h("span.muted", {}, ` ${step.subject}`, step.attempt > 1 && ` #${step.attempt}`, step.count > 1 && ` ×${step.count}`,
            ahead(step) && ` behind ${ahead(step)}`)),
        h("span.number", {}, duration(part.to - part.from), !step.end && "…"),
        h("span.track", {}, time.bar(nature(step), part))),
      step.outcome === "error" && h("p.why", {}, h("b", {}, `✕ ${step.reason}`), " ", step.message),
      open && !linked && h("p.note.lost", {}, `${LOST} This one began nearest to it.`),
      open && facts(startup, step, terms),
      below(step.id).map((child) => rows(child, depth + 1)),
    ];
  };

  return card("Waterfall", legend({ mark: "critical path", work: "work", wait: "waiting", failure: "failed" }),
    choice.step && !opened && h("p.note.lost", {}, LOST),
    h("div.chart", { style: time.grid },
      h("div.lane.muted", {}, h("span", {}, "Step"), h("span.number", {}, "Duration"), time.axis(tickLabel)),
      below("").map((step) => rows(step, 0))));
}

/** A step that was over at once, such as a refused pull, is not the one that a reader saw running. */
function beganNearest(steps, time) {
  const distance = (step) => Math.abs(epoch(step.start) - time);
  const lasting = steps.filter((step) => !step.end || epoch(step.end) > time + SEEN_RUNNING_SECONDS);
  return lasting.toSorted((first, second) => distance(first) - distance(second))[0];
}

const tickLabel = (seconds) => (seconds < 120 ? `${Number(seconds.toFixed(3))} s` : `${Number((seconds / 60).toFixed(1))} m`);

function facts(startup, step, terms) {
  const entries = [
    terms[step.kind] && ["Means", terms[step.kind]],
    ["Outcome", step.outcome],
    ["Began after", duration(extent(startup, step).from - extent(startup).from)],
    ["Own share of the critical path", duration(step.criticalSeconds)],
    ["Source", step.source],
    ["Uncertainty", `± ${duration(step.uncertaintySeconds)}`],
    ["Span", step.id],
    ...Object.entries(step.attributes).sort(),
  ];
  return h("dl.facts", {}, entries.filter(Boolean).map(term));
}
