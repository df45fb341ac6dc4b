// Draws the page from the feed and the URL whenever either changes.

import { chosen, go, link } from "./address.js";
import { empty } from "./chart.js";
import { h, patch } from "./dom.js";
import { Feed } from "./feed.js";
import { onKey } from "./keys.js";
import { list, matches, overview } from "./list.js";
import { Listing } from "./listing.js";
import { node } from "./node.js";
import { details } from "./startup.js";

const REDRAW_MS = 250;
const FILTERS = ["q", "namespace", "outcome"];
// What each list is of, how its traces can end, and what to say while it is empty.
const KINDS = new Map([
  ["", { noun: "startup", outcomes: ["starting", "ready", "completed", "failed", "deleted"], none: "No pod has started on this node yet." }],
  ["terminations", { noun: "termination", outcomes: ["stopping", "stopped"], none: "No pod has been stopped here yet. Terminations are on each node's agent." }],
  ["rollouts", { noun: "rollout", outcomes: ["progressing", "complete", "superseded", "failed", "deleted"], none: "No rollout has been seen here yet. Rollouts are on the page of podspan cluster." }],
]);
const find = (selector) => document.querySelector(selector);

const settings = await (await fetch("page/settings.json")).json();
let pending;
let revealed;
const feed = new Feed(drawSoon);
const listing = new Listing(drawSoon);

function drawSoon() {
  pending ??= setTimeout(draw, REDRAW_MS);
}

function draw() {
  clearTimeout(pending);
  pending = undefined;
  const choice = chosen();
  const listed = KINDS.has(choice.view) ? choice.view : "";
  const kind = KINDS.get(listed);
  const fetched = listing.of(listed);
  const all = listed ? (fetched ?? []) : feed.startups();
  const selected = all.find((startup) => startup.traceId === choice.startup);
  document.title = selected ? `${selected.pod.name} · podspan` : "podspan";
  drawHeader(all, choice, kind);
  const waiting = listed && !fetched && [h("div.pane", {}, empty(listing.failed ? "The agent does not answer." : "Loading…"))];
  patch(find("main"), waiting || view(all, selected, choice, kind));
  if (selected && revealed !== choice.view + choice.startup) {
    revealed = choice.view + choice.startup;
    find(".row[aria-current]")?.scrollIntoView({ block: "nearest" });
  }
  if (feed.state === "live" && all.some((startup) => !startup.end)) pending = setTimeout(draw, 2 * REDRAW_MS);
}

function view(all, selected, choice, kind) {
  const shown = all.filter((startup) => matches(startup, choice));
  if (choice.view === "node") return [h("div.pane", { "data-key": "node" }, node(shown, selected, choice))];
  let content;
  if (selected) content = details(selected, choice, settings, kind);
  else if (choice.startup) content = empty(`This agent does not keep that ${kind.noun}. It may be too old, or on another node.`);
  else content = overview(shown, kind);
  return [list(shown, all.length, choice, kind), h("div.pane", { "data-key": `startup ${choice.startup}` }, content)];
}

function drawHeader(all, choice, kind) {
  const afresh = (name) => ((KINDS.get(name) ?? KINDS.get("")) === kind ? {} : { startup: "", step: "", outcome: "" });
  const tab = (name, label) => h("a", { href: link({ view: name, ...afresh(name) }), "aria-current": name === choice.view }, label);
  patch(find("#views"), [tab("", "Startups"), tab("node", "Node"), tab("terminations", "Terminations"), tab("rollouts", "Rollouts")]);
  patch(find("#outcome"), ["", ...kind.outcomes].map((name) => new Option(name || "All outcomes", name)));
  const namespaces = [...new Set(["", choice.namespace, ...all.map(({ pod }) => pod.namespace)])].sort();
  patch(find("#namespace"), namespaces.map((name) => new Option(name || "All namespaces", name)));
  for (const name of FILTERS) {
    if (find(`#${name}`).value !== choice[name]) find(`#${name}`).value = choice[name];
  }
  patch(find("#connection"), [h("span.state", { "data-outcome": feed.state }, feed.state)]);
}

for (const name of FILTERS) {
  find(`#${name}`).addEventListener("input", ({ target }) => go(link({ [name]: target.value }), { replace: true }));
}
addEventListener("click", (event) => {
  const anchor = event.target.closest('a[href^="?"]');
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(anchor.href, { replace: anchor.matches(".step") });
});
addEventListener("keydown", onKey);
addEventListener("popstate", draw);
