// The views, the filters and the state of the connection.

import { link } from "./address.js";
import { h, patch } from "./dom.js";
import { FILTERS, inTrouble, matches } from "./filter.js";
import { workload } from "./format.js";

const VIEWS = { "": "Startups", node: "Node", terminations: "Terminations", rollouts: "Rollouts" };
const find = (selector) => document.querySelector(selector);
const ofStartups = (view) => view === "" || view === "node";

export function drawHeader(all, choice, kind, state) {
  const tab = ([view, label]) => {
    const afresh = view === choice.view || (ofStartups(view) && ofStartups(choice.view)) ? {} : { startup: "", outcome: "" };
    return h("a", { href: link({ view, ...afresh }), "aria-current": view === choice.view }, label);
  };
  patch(find("#views"), Object.entries(VIEWS).map(tab));

  const troubled = all.filter((trace) => inTrouble(trace) && matches(trace, { ...choice, outcome: "" }));
  const stuck = troubled.filter((trace) => trace.stuck && !trace.end);
  const chip = (outcome, text) => {
    const on = choice.outcome === outcome;
    return h("a.badge", { href: link({ outcome: on ? "" : outcome, startup: "" }), "data-outcome": outcome, "aria-current": on }, text);
  };
  const chips = [troubled.length && chip("trouble", `${troubled.length} in trouble`), stuck.length && chip("stuck", `${stuck.length} stuck now`)];
  patch(find("#trouble"), chips.filter(Boolean));

  const inNamespace = all.filter((trace) => matches(trace, { namespace: choice.namespace }));
  offer("namespace", [choice.namespace, ...all.map(({ pod }) => pod.namespace)].sort());
  offer("workload", [choice.workload, ...inNamespace.map(workload)].sort());
  offer("outcome", ["trouble", "stuck", ...kind.outcomes]);
  for (const name of FILTERS) {
    if (find(`#${name}`).value !== choice[name]) find(`#${name}`).value = choice[name];
  }
  patch(find("#connection"), [h("span.state", { "data-outcome": state }, state)]);
}

function offer(filter, values) {
  patch(find(`#${filter}`), [...new Set(["", ...values])].map((value) => new Option(value || `All ${filter}s`, value)));
}
