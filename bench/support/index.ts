import { readFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, release, totalmem } from "node:os";
import Table from "cli-table3";
import { statFields } from "../../lab/process-table.mjs";

/** BENCH_QUICK=1 asks for a size that only shows that the benchmark runs. */
export const isQuick = process.env.BENCH_QUICK === "1";

/** Interpolates between neighbours. NaN when there are no values. */
export function quantile(values: number[], fraction: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const position = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(position)] ?? Number.NaN;
  const above = sorted[Math.ceil(position)] ?? Number.NaN;
  return below + (above - below) * (position % 1);
}

export const median = (values: number[]) => quantile(values, 0.5);

/** Such as "12 (9 to 31)": the median and the range. */
export function spread(values: number[], digits = 0): string {
  if (values.length === 0) return "-";
  const [least, middle, most] = [0, 0.5, 1].map((fraction) => quantile(values, fraction).toFixed(digits));
  return least === most ? `${middle}` : `${middle} (${least} to ${most})`;
}

const CLOCK_TICKS_PER_SECOND = 100;

/** User and system time so far of a running process and of the children it has waited for. */
export function cpuSeconds(pid: number): number {
  const ticks = statFields(pid).slice(11, 15);
  if (ticks.length === 0) throw new Error(`Process ${pid} has ended`);
  return ticks.reduce((total, count) => total + Number(count), 0) / CLOCK_TICKS_PER_SECOND;
}

/** Resident memory of a running process, now and at its peak. */
export function memoryMiB(pid: number): { resident: number; peak: number } {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const field = (name: string) => Number(new RegExp(`^${name}:\\s+(\\d+) kB`, "m").exec(status)?.[1]) / 1024;
  return { resident: field("VmRSS"), peak: field("VmHWM") };
}

export function printTable(head: string[], rows: (string | number)[][]): void {
  const table = new Table({ head, style: { head: [], border: [], compact: true } });
  table.push(...rows);
  console.log(table.toString());
}

export const verdict = (met: boolean) => (met ? "met" : "MISSED");

export function hardware(): string {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  const load = `load ${loadavg()[0]?.toFixed(1)}`;
  return `${availableParallelism()} x ${cpus()[0]?.model}, ${memory}, Linux ${release()}, Node ${process.version}, ${load}`;
}
