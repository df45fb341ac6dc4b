// Rows must not move under the pointer, so while it is over them they stay the ones that it found there.

const ROWS = ".list, .pods";

export class Steady {
  /** How many rows are being kept back. */
  waiting = 0;
  #pointed = false;
  #rows = [];
  #choice;

  constructor(released) {
    const point = (pointed) => {
      if (this.#pointed && !pointed) released();
      this.#pointed = pointed;
    };
    addEventListener("pointermove", ({ target, pointerType }) => point(pointerType === "mouse" && Boolean(target.closest?.(ROWS))));
    document.documentElement.addEventListener("pointerleave", () => point(false));
  }

  /** The rows to draw in place of `traces`. Another `choice` is the reader's own doing, and takes effect at once. */
  rows(traces, choice) {
    const holds = this.#pointed && choice === this.#choice && this.#rows.length > 0;
    const current = new Map(traces.map((trace) => [trace.traceId, trace]));
    this.#rows = holds ? this.#rows.map((row) => current.get(row.traceId) ?? row) : traces;
    this.#choice = choice;
    this.waiting = traces.length - this.#rows.filter((row) => current.has(row.traceId)).length;
    return this.#rows;
  }

  release() {
    this.#rows = [];
  }
}
