// A startup's steps as a tree on a time axis.

import { link } from "./address.js";
import { card, legend, scale, term } from "./chart.js";
import { h } from "./dom.js";
import { duration, extent, nature, stepName } from "./format.js";

export function waterfall(startup, openId) {
  const time = scale(extent(startup));
  const children = Map.groupBy(startup.steps, (step) => step.parentId);
  const below = (id) => children.get(id) ?? [];
  const isCritical = (step) => step.criticalSeconds > 0 || below(step.id).some(isCritical);

  const rows = (step, depth) => {
    const part = extent(startup, step);
    const [open, critical] = [step.id === openId, isCritical(step)];
    const href = link({ step: open ? "" : step.id });
    return [
      h(`a.row.lane.step${critical ? "" : ".aside"}`, { "data-key": step.id, href, "aria-expanded": `${open}` },
        h("span.clip", { title: stepName(step) },
          h("i.mark", critical ? { role: "img", "aria-label": "On the critical path" } : {}),
          h("span", { style: `margin-left: ${depth * 14}px` }, step.kind),
          h("span.muted", {}, ` ${step.subject}`, step.attempt > 1 && ` #${step.attempt}`, step.count > 1 && ` ×${step.count}`)),
        h("span.number", {}, duration(part.to - part.from), !step.end && "…"),
        h("span.track", {}, time.bar(nature(step), part))),
      step.outcome === "error" && h("p.why", {}, h("b", {}, `✕ ${step.reason}`), " ", step.message),
      open && facts(startup, step),
      below(step.id).map((child) => rows(child, depth + 1)),
    ];
  };

  return card("Waterfall", legend({ mark: "critical path", work: "work", wait: "waiting", failure: "failed" }),
    h("div.chart", { style: time.grid },
      h("div.lane.muted", {}, h("span", {}, "Step"), h("span.number", {}, "Duration"), time.axis(tickLabel)),
      below("").map((step) => rows(step, 0))));
}

const tickLabel = (seconds) => (seconds < 120 ? `${Number(seconds.toFixed(3))} s` : `${Number((seconds / 60).toFixed(1))} m`);

function facts(startup, step) {
  const entries = [
    ["Outcome", step.outcome],
    ["Began after", duration(extent(startup, step).from - extent(startup).from)],
    ["Own share of the critical path", duration(step.criticalSeconds)],
    ["Source", step.source],
    ["Uncertainty", `± ${duration(step.uncertaintySeconds)}`],
    ["Span", step.id],
    ...Object.entries(step.attributes).sort(),
  ];
  return h("dl.facts", {}, entries.map(term));
}
