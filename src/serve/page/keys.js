// The keyboard. Each group of rows is one Tab stop, and the arrows move within it.

import { chosen, go, link } from "./address.js";

const CHOSEN = '.row[aria-current], .row[aria-expanded="true"]';
const find = (selector) => document.querySelector(selector);
const inList = () => Boolean(document.activeElement.closest(".list"));
const rowsOf = (group) => [...(group?.querySelectorAll(".row") ?? [])];
const present = (group) => group?.querySelector(".row:focus") ?? group?.querySelector(CHOSEN);
// A narrow window shows either the list or a startup.
const visibleList = () => (find(".list")?.checkVisibility() ? find(".list") : undefined);

export function placeTabStops() {
  for (const group of document.querySelectorAll(".list, .chart")) {
    const stop = present(group) ?? group.querySelector(".row");
    for (const row of group.querySelectorAll('.row[tabindex="0"]')) row.tabIndex = -1;
    if (stop) stop.tabIndex = 0;
  }
}

function move(by) {
  const group = document.activeElement.closest(".list, .chart") ?? (chosen().step ? find(".chart") : visibleList()) ?? find(".chart");
  const [rows, from] = [rowsOf(group), present(group)];
  const row = from ? rows[rows.indexOf(from) + by] : rows[0];
  row?.focus();
  if (row && inList()) go(row.href, { passing: true });
}

function back() {
  const { step, startup } = chosen();
  const row = visibleList()?.querySelector(CHOSEN);
  if (step) go(link({ step: "" }), { replace: true });
  else if (row && !inList()) row.focus();
  else if (startup) go(link({ startup: "" }));
}

function enterWaterfall() {
  const row = document.activeElement.closest(".list .row");
  if (row) go(row.href, { replace: row.hasAttribute("aria-current") });
  find(".step")?.focus();
}

function action({ key, target }) {
  if (target.matches("select")) return undefined;
  if (target.matches("input")) {
    const toRows = () => move(find(CHOSEN) ? 0 : 1);
    return { Enter: toRows, ArrowDown: toRows, Escape: () => target.blur() }[key];
  }
  return {
    j: () => move(1),
    k: () => move(-1),
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
    Enter: target.matches("body, .list .row") ? enterWaterfall : undefined,
    Escape: back,
    "/": () => find("#q").focus(),
    v: () => ["", "node"].includes(chosen().view) && go(link({ view: chosen().view ? "" : "node" })),
  }[key];
}

export function onKey(event) {
  const act = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing) && action(event);
  if (!act) return;
  event.preventDefault();
  act();
}
