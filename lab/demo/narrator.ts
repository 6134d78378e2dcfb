import { colour } from "../../src/cli/output.ts";
import type { IncidentView } from "../../src/http/views.ts";
import type { Splitguard } from "../splitguard.ts";
import { waitFor } from "../wait.ts";

const INDENT = " ".repeat(9);

export function heading(text: string): void {
  console.log(`\n${colour("bold", text)}`);
}

/** One line, after the seconds since the demo began. */
export function say(text: string): void {
  console.log(`${colour("dim", `${process.uptime().toFixed(1).padStart(5)} s`)}  ${text}`);
}

/** Someone else's output, such as a table. */
export function quote(text: string): void {
  console.log(text.trimEnd().replaceAll(/^/gm, INDENT));
}

/** Runs one of splitguard's commands in view. Its exit code is returned, since `status` reports through it. */
export async function showCommand(splitguard: Splitguard, ...args: string[]): Promise<number | undefined> {
  say(colour("bold", `$ splitguard ${args.join(" ")}`));
  const { stdout, stderr, exitCode } = await splitguard.cli(...args);
  quote(stdout || stderr);
  return exitCode;
}

/** Follows the next incident that splitguard opens, and reads out its journal. */
export class IncidentNarrator {
  private id?: string;
  private eventsTold = 0;

  constructor(
    private readonly splitguard: Splitguard,
    private readonly earlierIds: string[] = [],
  ) {}

  /** Narrates until the incident satisfies `isDone`, and returns it. */
  until(what: string, isDone: (incident: IncidentView) => unknown): Promise<IncidentView> {
    const step = async () => {
      this.id ??= (await this.splitguard.incidents()).find(({ id }) => !this.earlierIds.includes(id))?.id;
      if (!this.id) return undefined;
      const { json: incident } = await this.splitguard.api<IncidentView>(`/api/v1/incidents/${this.id}`);
      for (const { message } of incident.events.slice(this.eventsTold))
        say(`${colour("cyan", "splitguard:")} ${message}`);
      this.eventsTold = incident.events.length;
      return isDone(incident) ? incident : undefined;
    };
    return waitFor(what, step, 120_000);
  }
}
