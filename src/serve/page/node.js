// The node's startups on one time axis, to show them contending for the kubelet's pull queue.

import { link } from "./address.js";
import { card, empty, figures, legend, scale } from "./chart.js";
import { h } from "./dom.js";
import { ahead, clock, duration, extent, moment, nature, podName, sum } from "./format.js";

const RANGES = new Map([["1m", 60], ["5m", 300], ["1h", 3600], ["all", Infinity]]);
const isPull = (step) => step.kind === "pull";
const isQueued = (step) => step.kind === "wait.pull_queue";
const length = ({ from, to }) => to - from;

/** The filters choose the pods. The pulls are those of all, since any of them can hold the queue. */
export function node(shown, all, selected, choice) {
  if (!shown.length) return [empty(all.length ? "No startup matches these filters." : "No pod has started on this node yet.")];
  const range = RANGES.has(choice.range) ? choice.range : selected ? "" : "5m";
  const span = range ? latest(shown, RANGES.get(range)) : around(selected);
  const overlaps = ({ from, to }) => from <= span.to && to >= span.from;
  const partsOf = (startup) =>
    startup.steps
      .filter((step) => isPull(step) || isQueued(step))
      .map((step) => ({ ...step, ...extent(startup, step), pod: podName(startup) }))
      .filter(overlaps);
  const pods = shown.filter((startup) => overlaps(extent(startup))).reverse().map((startup) => ({ startup, parts: partsOf(startup) }));
  const parts = pods.flatMap((pod) => pod.parts);
  const time = scale(span);
  const tab = (name, label) => h("a", { href: link({ range: name }), "aria-current": name === range }, label);

  return [
    h("div.title", {},
      h("div", {}, h("h1", {}, shown[0].pod.node), h("span.muted", {}, `${moment(span.from)} to ${moment(span.to)}`)),
      h("nav.tabs", { "aria-label": "Time range" },
        selected && tab("", `Around ${selected.pod.name}`), [...RANGES.keys()].map((name) => tab(name, name)))),
    figures([
      ["Startups", pods.length],
      ["Image pulls", parts.filter(isPull).length],
      ["Pods that queued", pods.filter((pod) => pod.parts.some(isQueued)).length],
      ["Time in the pull queue", duration(sum(parts.filter(isQueued).map(length)))],
    ]),
    card("Pull queue", legend({ whole: "startup", work: "pulling", wait: "queued", failure: "failed pull" }),
      h("div.chart.pods", { style: time.grid },
        h("div.lane.muted", {}, h("span", {}, "Pod"), h("span.number", {}, "Duration"),
          time.axis((tick) => clock(span.from + tick)), h("span.queued", {}, "Queued")),
        h("div.lane.total", {}, h("b", {}, "All pulls"), h("span"),
          h("span.track", {}, all.flatMap(partsOf).filter(isPull).map((part) => bar(part, time)))),
        pods.map((pod) => row(pod, time, pod.startup === selected)))),
  ];
}

/** Up to the last thing that happened, so that a quiet node still shows something. */
function latest(startups, seconds) {
  const extents = startups.map((startup) => extent(startup));
  const to = Math.max(...extents.map((part) => part.to));
  return { from: Math.max(to - seconds, Math.min(...extents.map((part) => part.from))), to };
}

function around(startup) {
  const part = extent(startup);
  const margin = Math.max(length(part) / 4, 2);
  return { from: part.from - margin, to: part.to + margin };
}

function row({ startup, parts }, time, selected) {
  const queued = parts.filter(isQueued);
  const wait = queued.length ? `${duration(sum(queued.map(length)))} behind ${[...new Set(queued.map(holder))].join(", ")}` : "";
  const href = link({ view: "", startup: startup.traceId });
  return h("a.row.lane", { "data-key": startup.traceId, href, "aria-current": selected, tabindex: -1 },
    h("span", {}, h("span.muted", {}, `${startup.pod.namespace}/`), startup.pod.name),
    h("span.number", {}, duration(startup.durationSeconds)),
    h("span.track", {}, time.bar("whole", extent(startup)), parts.map((part) => bar(part, time))),
    h("span.queued", {}, wait));
}

const holder = (part) => ahead(part) ?? "another pull";

function bar(part, time) {
  const what = isPull(part) ? `pull of ${part.attributes["container.image.name"] ?? part.subject}` : `behind ${holder(part)}`;
  return time.bar(nature(part), part, `${part.pod}: ${what}, ${duration(length(part))}`);
}
