const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export function duration(seconds) {
  if (seconds < 0.001) return seconds > 0 ? "<1 ms" : "0 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(2)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} m ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} m`;
}

/** Seconds since the epoch, with the microseconds that `Date` drops. */
export function epoch(time) {
  const fraction = /\.\d+/.exec(time)?.[0] ?? "";
  return Date.parse(time.replace(fraction, "")) / 1000 + Number(fraction);
}

/** The ends of a startup or of one of its steps, in seconds since the epoch. */
export function extent(startup, step = startup) {
  return { from: epoch(step.start), to: step.end ? epoch(step.end) : epoch(startup.start) + startup.durationSeconds };
}

export const clock = (seconds) => CLOCK.format(seconds * 1000);
export const moment = (seconds) => `${DAY.format(seconds * 1000)}, ${clock(seconds)}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const podName = ({ pod }) => `${pod.namespace}/${pod.name}`;
export const workload = ({ pod }) => pod.workloadName || pod.name;
export const stepName = ({ kind, subject }) => `${kind} ${subject}`.trim();
export const isWait = ({ kind }) => kind.startsWith("wait.") || kind.split(".")[0] === "schedule";
export const nature = (step) => (step.outcome === "error" ? "failure" : isWait(step) ? "wait" : "work");
export const ahead = ({ attributes }) => attributes["podspan.ahead.pod"] ?? attributes["podspan.ahead.image"];
