import { type Splitguard, waitFor } from "../../lab/index.ts";
import type { IncidentView } from "../../src/http/views.ts";

/** Waits until the newest incident is as wanted. A timeout shows its story. */
export function untilIncident(splitguard: Splitguard, what: string, wanted: (incident: IncidentView) => unknown) {
  return waitFor(`the incident to have ${what}`, async () => {
    const [incident] = await splitguard.incidents<IncidentView>();
    if (incident && wanted(incident)) return incident;
    const story = incident?.events.map(({ at, message }) => `${at} ${message}`).join("\n");
    throw new Error(`${story}\n${JSON.stringify(incident?.reconciliation)}`);
  });
}

export function untilPlan(splitguard: Splitguard, kind: string) {
  return untilIncident(splitguard, `a ${kind} plan`, ({ plan }) => plan?.kind === kind && plan.status === "waiting");
}

export async function succeed(splitguard: Splitguard, ...args: string[]): Promise<string> {
  const { exitCode, stdout, stderr } = await splitguard.cli(...args);
  if (exitCode !== 0) throw new Error(`${args.join(" ")} ended with ${exitCode}: ${stdout}\n${stderr}`);
  return stdout;
}

export const kindsOf = ({ events }: IncidentView) => events.map(({ kind }) => kind);
