// The agent's startups, kept current over one stream of server-sent events.

// The stream does not tell of evictions, so the page has a limit of its own.
const MOST_KEPT = 1000;
const RETRY_MS = 2000;
const CATCH_UP_MS = 5000;

export class Feed {
  state = "connecting";
  #kept = new Map();
  #changed;
  #source;
  #timer;

  constructor(changed) {
    this.#changed = changed;
    // An agent has few streams to give, so a hidden tab hands its own back.
    document.addEventListener("visibilitychange", () => (document.hidden ? this.#close("paused") : this.#open()));
    this.#open();
  }

  /** Newest first. */
  startups() {
    return [...this.#kept.values()]
      .map(({ startup, received }) => (startup.end ? startup : aged(startup, (Date.now() - received) / 1000)))
      .sort((first, second) => Date.parse(second.start) - Date.parse(first.start));
  }

  #open() {
    this.#close(this.state);
    this.#source = new EventSource("api/v1/watch");
    this.#source.onopen = () => {
      this.state = "live";
      this.#changed();
      const opened = Date.now();
      this.#timer = setTimeout(() => this.#forgetBefore(opened), CATCH_UP_MS);
    };
    this.#source.onmessage = ({ data }) => this.#keep(JSON.parse(data));
    // The browser would not itself try again after a refusal.
    this.#source.onerror = () => {
      this.#close("reconnecting");
      this.#timer = setTimeout(() => this.#open(), RETRY_MS);
    };
  }

  #close(state) {
    clearTimeout(this.#timer);
    this.#source?.close();
    this.state = state;
    this.#changed();
  }

  #keep(startup) {
    this.#kept.delete(startup.traceId);
    this.#kept.set(startup.traceId, { startup, received: Date.now() });
    if (this.#kept.size > MOST_KEPT) this.#kept.delete(this.#kept.keys().next().value);
    this.#changed();
  }

  /** A new stream repeats all that the agent keeps, so the rest is gone. */
  #forgetBefore(time) {
    for (const [traceId, { received }] of this.#kept) {
      if (received < time) this.#kept.delete(traceId);
    }
    this.#changed();
  }
}

/** Nothing is sent while only time passes. It is counted from receipt, since the node's clock may not be ours. */
function aged(startup, seconds) {
  const age = (step) =>
    step.id === startup.currentStep?.id ? { ...step, criticalSeconds: step.criticalSeconds + seconds } : step;
  return { ...startup, durationSeconds: startup.durationSeconds + seconds, steps: startup.steps.map(age) };
}
