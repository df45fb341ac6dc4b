// Rows are links, so Tab and Enter work unaided. These keys are the short cuts.

import { chosen, go, link } from "./address.js";

const find = (selector) => document.querySelector(selector);
const inList = () => Boolean(document.activeElement.closest(".list"));

function move(by) {
  const group = document.activeElement.closest(".chart") ?? find(".list") ?? find(".chart");
  const rows = [...(group?.querySelectorAll(".row") ?? [])];
  const from = rows.includes(document.activeElement) ? document.activeElement : group?.querySelector("[aria-current]");
  const row = from ? rows[rows.indexOf(from) + by] : rows[0];
  row?.focus();
  if (row && inList()) go(row.href, { replace: true });
}

function back() {
  const { step, startup } = chosen();
  if (step) go(link({ step: "" }), { replace: true });
  else if (!inList() && find(".list [aria-current]")) find(".list [aria-current]").focus();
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
    const toRows = () => move(find(".row[aria-current]") ? 0 : 1);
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
    v: () => go(link({ view: chosen().view === "node" ? "" : "node" })),
  }[key];
}

export function onKey(event) {
  const act = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing) && action(event);
  if (!act) return;
  event.preventDefault();
  act();
}
