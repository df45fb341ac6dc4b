// Terminations and rollouts. They have no stream, so the one in view is fetched again and again.

const POLL_MS = 2000;

export class Listing {
  #name = "";
  #traces;
  #changed;
  #timer;
  failed = false;

  constructor(changed) {
    this.#changed = changed;
  }

  /** Newest first and shaped like startups, or undefined until they have come. An empty name ends the fetching. */
  of(name) {
    if (name !== this.#name) {
      clearTimeout(this.#timer);
      [this.#name, this.#traces, this.failed] = [name, undefined, false];
      if (name) this.#fetch(name);
    }
    return this.#traces;
  }

  async #fetch(name) {
    const reply = document.hidden ? undefined : await fetch(`api/v1/${name}`).then((it) => it.json()).catch(() => ({}));
    if (name !== this.#name) return;
    if (reply) {
      this.failed = !reply[name];
      this.#traces = reply[name]?.map(name === "rollouts" ? asStartup : (it) => it).reverse() ?? this.#traces;
      this.#changed();
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#fetch(name), POLL_MS);
  }
}

function asStartup(rollout) {
  const { namespace, workload, workloadKind, revision, trigger, availablePods, desiredPods, waves, message } = rollout;
  return {
    ...rollout,
    pod: { namespace, name: workload, workloadKind, workloadName: `revision ${revision} (${trigger.replace("_", "-")})` },
    trigger: "",
    sources: ["the API server"],
    remark: message,
    figures: [["Pods available", `${availablePods} of ${desiredPods}`], ["Waves", waves]],
  };
}
