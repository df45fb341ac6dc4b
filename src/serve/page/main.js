// Draws the page from the feed and the URL whenever either changes.

import { chosen, go, link } from "./address.js";
import { empty, thinLabels } from "./chart.js";
import { h, patch } from "./dom.js";
import { Feed } from "./feed.js";
import { FILTERS, matches } from "./filter.js";
import { moment } from "./format.js";
import { drawHeader } from "./header.js";
import { onKey, placeTabStops } from "./keys.js";
import { list } from "./list.js";
import { node } from "./node.js";
import { details } from "./startup.js";
import { Steady } from "./steady.js";
import { summary } from "./summary.js";

const REDRAW_MS = 250;
// What each list is of, its outcomes with the one under way and the good one first, and what to say while it is empty.
const KINDS = new Map([
  ["", { noun: "startup", outcomes: ["starting", "ready", "completed", "failed", "deleted"], none: "No pod has started on this node yet." }],
  ["terminations", { noun: "termination", outcomes: ["stopping", "stopped"], none: "No pod has been stopped here yet. Terminations are on each node's agent." }],
  ["rollouts", { noun: "rollout", outcomes: ["progressing", "complete", "superseded", "failed", "deleted"], none: "No rollout has been seen here yet. Rollouts are on the page of podspan cluster." }],
]);
// The startups of podspan cluster are waits for a node.
const WAITS = { ...KINDS.get(""), outcomes: ["starting", "scheduled", "deleted"] };
const find = (selector) => document.querySelector(selector);

let pending;
// Whether the reader has come to this address from elsewhere, and has yet to be shown what it names.
let arriving = true;
const feed = new Feed(drawSoon);
const steady = new Steady(drawSoon);

function drawSoon() {
  pending ??= setTimeout(draw, REDRAW_MS);
}

function draw() {
  clearTimeout(pending);
  pending = undefined;
  const choice = chosen();
  const listed = KINDS.get(choice.view) ?? KINDS.get("");
  const all = feed.of(`${listed.noun}s`);
  const kind = all.some(({ outcome }) => outcome === "scheduled") ? WAITS : listed;
  const selected = all.find((trace) => trace.traceId === choice.startup);
  document.title = selected ? `${selected.pod.name} · podspan` : "podspan";
  drawHeader(all, choice, kind, feed.state);
  const age = feed.heard ? ` What you see is as of ${moment(feed.heard / 1000)}.` : "";
  patch(find("#problem"), feed.problem ? [h("p", {}, `${feed.problem}${age} Trying again.`)] : []);
  const unknown = () => [h("div.pane", {}, empty(feed.problem ? "Nothing has been received yet." : "Connecting to the agent…"))];
  patch(find("main"), feed.heard ? view(all, selected, choice, kind) : unknown());
  find("main").classList.toggle("open", Boolean(choice.startup));
  thinLabels();
  if (selected && arriving) reveal();
  placeTabStops();
  if (feed.state === "live" && all.some((trace) => !trace.end)) pending ??= setTimeout(draw, 2 * REDRAW_MS);
}

function view(all, selected, choice, kind) {
  const shown = all.filter((trace) => matches(trace, choice));
  const rows = steady.rows(shown, JSON.stringify(["view", "range", ...FILTERS].map((name) => choice[name])));
  if (choice.view === "node") return [h("div.pane", { "data-key": "node" }, node(rows, all, selected, choice))];
  const back = choice.startup && h("a.back", { href: link({ startup: "" }) }, "← Summary");
  let content;
  if (selected) content = details(selected, choice, feed.settings, kind);
  else if (!choice.startup) content = summary(shown, kind, feed.settings.terms);
  else if (feed.state === "live") content = empty(`This agent does not keep that ${kind.noun}. It may be too old, or on another node.`);
  else content = empty(`That ${kind.noun} had not come when the agent was last heard.`);
  return [list(rows, all.length, steady.waiting, choice, kind), h("div.pane", { "data-key": `startup ${choice.startup}` }, back, content)];
}

function reveal() {
  arriving = false;
  find(".row[aria-current]")?.scrollIntoView({ block: "nearest" });
  const step = find('.step[aria-expanded="true"]');
  step?.scrollIntoView({ block: "center" });
  step?.focus({ preventScroll: true });
}

for (const name of FILTERS) {
  find(`#${name}`).addEventListener("input", ({ target }) => go(link({ [name]: target.value }), { replace: true }));
}
addEventListener("click", (event) => {
  if (event.target.matches(".release")) {
    steady.release();
    draw();
  }
  const anchor = event.target.closest('a[href^="?"]');
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  arriving = !anchor.matches(".step, .entry");
  go(anchor.href, { replace: anchor.matches(".step") });
});
addEventListener("keydown", onKey);
addEventListener("focusin", placeTabStops);
addEventListener("resize", thinLabels);
addEventListener("choose", draw);
addEventListener("popstate", () => {
  arriving = true;
  draw();
});
draw();
