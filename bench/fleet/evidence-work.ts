import { setTimeout as sleep } from "node:timers/promises";
import { type Lab, type Splitguard, startPostgres, waitFor } from "../../lab/index.ts";
import { isQuick } from "../support/index.ts";
import { type Scopes, systemIdOf } from "./fleet.ts";

export const DIVERGED_SCOPE = "diverged";
const LOST_ROWS = isQuick ? 10_000 : 300_000;

interface Progress {
  id: string;
  cluster: string;
  plan?: { id: string; kind: string; status: string };
}

/** Runs `work` while splitguard saves a large split-brain in another shard, and then recovers it again and again. */
export async function whileRecovering<T>(
  lab: Lab,
  scopes: Scopes,
  namespace: string,
  splitguard: Splitguard,
  work: () => Promise<T>,
): Promise<{ result: T; recoveries: number }> {
  const loser = await startPostgres(lab, { settings: { wal_keep_size: "1GB" } });
  await splitguard.provision(loser);
  await loser.query("CREATE TABLE orders (id int PRIMARY KEY, note text)");
  const survivor = await loser.addStandby();
  await survivor.catchUp(loser);
  await survivor.promote();
  await loser.query(`INSERT INTO orders SELECT g, repeat(md5(g::text), 10) FROM generate_series(1, ${LOST_ROWS}) g`);
  const prefix = `/${namespace}/${DIVERGED_SCOPE}/`;
  await scopes.put([
    [`${prefix}initialize`, await systemIdOf(loser)],
    [`${prefix}members/a`, scopes.member(loser.address)],
    [`${prefix}members/b`, scopes.member(survivor.address)],
    [`${prefix}leader`, "b"],
  ]);
  const incident = async () =>
    (await splitguard.incidents<Progress>()).find(({ cluster }) => cluster === DIVERGED_SCOPE);
  const { id } = await waitFor("the split-brain to be seen", incident);

  let recoveries = 0;
  let working = true;
  const keepRecovering = async () => {
    for (; working; await sleep(200)) {
      const { plan } = (await incident()) ?? {};
      if (plan?.kind !== "replay" || plan.status !== "waiting") continue;
      recoveries++;
      for (const verb of ["reject", "replay"]) {
        const order = { method: "POST", json: { plan: plan.id } } as const;
        const { status, text } = await splitguard.api(`/api/v1/incidents/${id}/${verb}`, order);
        if (status !== 200) throw new Error(`${verb} was refused: ${text}`);
      }
    }
  };
  const done = work().finally(() => {
    working = false;
  });
  const [result] = await Promise.all([done, keepRecovering()]);
  if (recoveries === 0) throw new Error("no recovery ended meanwhile");
  await Promise.all([loser.crash(), survivor.crash()]);
  return { result, recoveries };
}
