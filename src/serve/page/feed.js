// The agent's traces of one kind, kept current over one stream.

// The agent sends something every second.
const PULSE_MS = 1000;
const SILENCE_MS = 3000;
const RETRY_MS = 2000;

export class Feed {
  /** connecting, live, paused, disconnected or refused. */
  state = "connecting";
  /** Why it is disconnected or refused. */
  problem = "";
  /** When the agent was last heard while live. Until it has been, nothing is known. */
  heard;
  settings = {};
  #name;
  #kept = new Map();
  #changed;
  #attempt;
  #timer;

  constructor(changed) {
    this.#changed = changed;
    // An agent has few streams to give, so a hidden tab hands its own back.
    document.addEventListener("visibilitychange", () => (document.hidden ? this.#close("paused") : this.#open()));
  }

  /** The startups, terminations or rollouts, newest first and all shaped like startups. */
  of(name) {
    if (name !== this.#name) {
      [this.#name, this.#kept, this.heard, this.state] = [name, new Map(), undefined, "connecting"];
      this.#open();
    }
    const now = this.state === "live" ? Math.min(Date.now(), this.heard + PULSE_MS) : this.heard;
    return [...this.#kept.values()]
      .map(({ trace, received }) => (trace.end ? trace : aged(trace, (now - received) / 1000)))
      .sort((first, second) => Date.parse(second.start) - Date.parse(first.start));
  }

  async #open() {
    this.#close(this.state === "paused" ? "connecting" : this.state, this.problem);
    const { signal } = (this.#attempt = new AbortController());
    this.#expectNews();
    try {
      const reply = await fetch(`page/feed/${this.#name}`, { signal });
      if (!reply.ok) return this.#retry("refused", await refusal(reply));
      this.#loadSettings();
      await this.#read(reply);
      this.#retry("disconnected", "The agent closed the connection.");
    } catch {
      if (!signal.aborted) this.#retry("disconnected", "The agent cannot be reached. If you use a port-forward, start it again.");
    }
  }

  /** A stream first repeats all that the agent keeps. That takes the place of what is shown only once it is whole. */
  async #read(reply) {
    const fresh = new Map();
    for await (const { trace, kept } of messages(reply)) {
      this.#expectNews();
      if (trace) fresh.set(trace.traceId, { trace: this.#name === "rollouts" ? asStartup(trace) : trace, received: Date.now() });
      if (kept) {
        const ids = new Set(kept);
        for (const id of fresh.keys()) if (!ids.has(id)) fresh.delete(id);
        [this.#kept, this.state, this.problem] = [fresh, "live", ""];
      }
      if (this.state === "live") this.heard = Date.now();
      if (trace || kept) this.#changed();
    }
  }

  /** They only add links and explanations, so the page does without until the next connection. */
  async #loadSettings() {
    this.settings = await fetch("page/settings.json").then((reply) => reply.json()).catch(() => ({}));
    this.#changed();
  }

  #expectNews() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry("disconnected", "The agent has stopped answering."), SILENCE_MS);
  }

  #retry(state, problem) {
    this.#close(state, problem);
    this.#timer = setTimeout(() => this.#open(), RETRY_MS);
  }

  #close(state, problem = "") {
    clearTimeout(this.#timer);
    this.#attempt?.abort();
    [this.state, this.problem] = [state, problem];
    this.#changed();
  }
}

/** EventSource would hide the status and the reason of a refusal. */
async function* messages(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const events = (rest + piece.value).split("\n\n");
    rest = events.pop();
    yield* events.map((event) => JSON.parse(event.slice("data:".length)));
  }
}

async function refusal(reply) {
  const { error } = await reply.json().catch(() => ({}));
  return `The request was refused with status ${reply.status}${error ? `: ${error}` : ""}.`;
}

/** Nothing is sent while only time passes. It is counted from receipt, since the node's clock may not be ours. */
function aged(trace, seconds) {
  const age = (step) => (step.id === trace.currentStep?.id ? { ...step, criticalSeconds: step.criticalSeconds + seconds } : step);
  return { ...trace, durationSeconds: trace.durationSeconds + seconds, steps: trace.steps.map(age) };
}

function asStartup(rollout) {
  const { namespace, workload, workloadKind, revision, trigger, availablePods, desiredPods, waves, message } = rollout;
  return {
    ...rollout,
    pod: { namespace, name: workload, workloadKind, workloadName: workload },
    origin: `${workloadKind}, revision ${revision} (${trigger.replace("_", "-")})`,
    trigger: "",
    sources: ["the API server"],
    remark: message,
    figures: [["Pods available", `${availablePods} of ${desiredPods}`], ["Waves", waves, "New pods that started one after another"]],
  };
}
