// The parts that the views share.

import { h } from "./dom.js";
import { duration, nature, sum } from "./format.js";

const TICK_SECONDS = [0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 900, 1800, 3600, 21600];
const MOST_TICKS = 7;
const MOST_CAUSES = 8;
const LABEL_GAP_PX = 6;

/** Lays the time between `from` and `to` across a track. */
export function scale({ from, to }) {
  const length = Math.max(to - from, 0.001);
  const percent = (time) => Math.min(Math.max((100 * (time - from)) / length, 0), 100);
  const interval = TICK_SECONDS.find((seconds) => length / seconds <= MOST_TICKS) ?? length / MOST_TICKS;
  const ticks = Array.from({ length: Math.ceil((0.94 * length) / interval) }, (_, index) => index * interval);
  return {
    grid: `--tick: ${percent(from + interval)}%`,
    axis: (label) =>
      h("span.track.axis", {}, ticks.map((tick) => h("span", { style: `left: ${percent(from + tick)}%` }, label(tick)))),
    bar: (look, part, title) =>
      h(`span.bar.${look}`, { title, style: `--from: ${percent(part.from)}%; width: ${percent(part.to) - percent(part.from)}%` }),
  };
}

/** Hides each label of an axis that would touch the one before it, or pass the axis's end. */
export function thinLabels() {
  for (const axis of document.querySelectorAll(".axis")) {
    let free = -Infinity;
    for (const label of axis.children) {
      const { left, right } = label.getBoundingClientRect();
      const fits = left >= free && right <= axis.getBoundingClientRect().right;
      label.style.visibility = fits ? "" : "hidden";
      if (fits) free = right + LABEL_GAP_PX;
    }
  }
}

export const card = (title, aside, ...body) =>
  h("section.card", { "data-key": title }, h("div.heading", {}, h("h2", {}, title), aside), body);

export const legend = (entries) =>
  h("span.legend", {}, Object.entries(entries).map(([look, label]) => h("span", {}, h(`i.swatch.${look}`), label)));

export const figures = (entries) => h("dl.figures", {}, entries.filter(Boolean).map((entry) => h("div", {}, term(entry))));

export const term = ([name, value, meaning]) => [h("dt", {}, name), h("dd", {}, value), meaning && h("dd.meaning", {}, meaning)];

export const badge = (outcome, text = outcome) => h("span.badge", { "data-outcome": outcome }, text);

export const empty = (text) => h("p.empty", {}, text);

/** The steps' shares of the critical path, added up by `name`. */
export function causes(title, steps, name, terms = {}) {
  const critical = steps.filter((step) => step.criticalSeconds > 0);
  const seconds = (group) => sum(group.map((step) => step.criticalSeconds));
  const total = seconds(critical);
  const largest = [...Map.groupBy(critical, name)].sort(([, first], [, second]) => seconds(second) - seconds(first));
  const rows = largest.slice(0, MOST_CAUSES).map(([label, group]) => {
    const share = (100 * seconds(group)) / total;
    return h("div.cause", {},
      h("span", {}, label),
      h("span.track", {}, h(`span.bar.${nature({ kind: group[0].kind })}`, { style: `width: ${share}%` })),
      h("span.number", {}, duration(seconds(group))),
      h("span.number.muted", {}, `${Math.round(share)}%`),
      terms[group[0].kind] && h("span.meaning", {}, terms[group[0].kind]));
  });
  return card(title, null, h("div.body", {}, rows.length ? rows : h("span.muted", {}, "None yet.")));
}
