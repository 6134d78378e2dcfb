import { recordChanges } from "../../lab/etcd-watch.ts";
import { type Lab, type Splitguard, startLedger, waitFor } from "../../lab/index.ts";
import { isQuick } from "../support/index.ts";
import { type Scopes, systemIdOf, type Trio } from "./fleet.ts";

const TRIALS = isQuick ? 2 : 15;
export const TIMED_SCOPE = "timed";

/** Lets the lease of a written-to primary run out, again and again. Each time is from the key's deletion to the last ack. */
export async function timeFences(
  lab: Lab,
  scopes: Scopes,
  namespace: string,
  [primary, standby]: Trio,
  splitguard: Splitguard,
): Promise<number[]> {
  if (!primary || !standby) throw new Error("a primary and a standby are needed");
  const prefix = `/${namespace}/${TIMED_SCOPE}/`;
  const leaderKey = await recordChanges(lab, scopes.etcd, `${prefix}leader`);
  const lead = (lease?: string) =>
    scopes.put([
      [`${prefix}initialize`, systemId],
      [`${prefix}config`, { ttl: 6, loop_wait: 1 }],
      [`${prefix}members/a`, scopes.member(primary.address, "frozen"), lease],
      [`${prefix}members/b`, scopes.member(standby.address)],
      [`${prefix}leader`, "a", lease],
    ]);
  const systemId = await systemIdOf(primary);
  const ledger = await startLedger(primary, { stubborn: true, rate: 500 });
  const fenceIs = (status: string) =>
    waitFor(`the fence to be ${status}`, async () => {
      const incidents = await splitguard.incidents<{ cluster: string; fence?: { status: string } }>();
      return incidents.find(({ cluster }) => cluster === TIMED_SCOPE)?.fence?.status === status;
    });
  const times: number[] = [];
  for (let trial = 0; trial < TRIALS; trial++) {
    await lead(await scopes.grant(6));
    await fenceIs("verified");
    times.push(
      (ledger.lastAckMs ?? Number.NaN) - (leaderKey.findLast(({ value }) => value === undefined)?.atMs ?? Number.NaN),
    );
    await lead();
    await fenceIs("lifted");
    await ledger.waitForAcks();
  }
  await ledger.stop();
  return times;
}
