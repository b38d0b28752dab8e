// Numbers and times as people read them.

const numbers = new Intl.NumberFormat("en");
export const number = (value) => numbers.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const natural = new Intl.Collator("en", { numeric: true }).compare;
export const now = () => Date.now() / 1000;

export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  if (whole < 172800) return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
  return `${Math.floor(whole / 86400)} days`;
}

// Shortens topology.kubernetes.io/zone=a to zone=a.
export const brief = (message = "") => message.replaceAll(/\btopology\.[a-z.]+\/(?=[\w-]+=)/g, "");

export const until = (time) => (time <= now() ? "due now" : `in ${span(time - now())}`);

export function clock(time, withSeconds = true) {
  const day = Math.abs(now() - time) > 20 * 3600 ? { month: "short", day: "numeric" } : {};
  const parts = { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(time * 1000).toLocaleString("en", withSeconds ? { ...parts, second: "2-digit" } : parts);
}
