import type { Flavor } from "../src/engines/mysql/connect.ts";
import type { Lab } from "./lab.ts";
import type { Tree } from "./merge.ts";
import { type Mysql, startMysqlShard } from "./mysql.ts";
import { CREATE_LEDGER } from "./mysql-ledger.ts";
import { prepareMysqlSplitguard } from "./mysql-splitguard.ts";
import { ALIAS, type Orchestrator, startOrchestrator } from "./orchestrator.ts";
import type { Splitguard } from "./splitguard.ts";

/** Three real servers behind orchestrator's recorded replies. The lab does to them what orchestrator did. */
export class ManagedShard {
  constructor(
    readonly old: Mysql,
    readonly successor: Mysql,
    readonly replica: Mysql,
    readonly orchestrator: Orchestrator,
    readonly splitguard: Splitguard,
  ) {}

  labelsOf({ address }: Mysql) {
    return { cluster: ALIAS, node: address };
  }

  async startWatching(): Promise<void> {
    await this.splitguard.start();
    for (const server of [this.old, this.successor, this.replica])
      await this.splitguard.waitForMetric("splitguard_node_up", this.labelsOf(server), 1);
  }

  /** Freezes the primary and promotes its successor, which by then has all that the primary acknowledged. */
  async failOver(): Promise<void> {
    for (const server of [this.successor, this.replica]) await server.catchUp(this.old);
    // Stopping a receiver can take long once its source hangs.
    for (const server of [this.successor, this.replica]) await server.query("STOP REPLICA");
    this.old.service.freeze();
    this.orchestrator.replay("recovery-in-progress");
    await this.successor.promote();
    await this.replica.follow(this.successor);
    this.orchestrator.replay("after-failover");
    await this.splitguard.waitForMetric("splitguard_lease_holder", this.labelsOf(this.successor), 1);
    await this.splitguard.waitForMetric("splitguard_node_up", this.labelsOf(this.old), 0);
  }

  wakeOldPrimary(state = "old-primary-back-writable"): void {
    this.orchestrator.replay(state);
    this.old.service.thaw();
  }
}

/** splitguard is configured and provisioned, and not yet running. */
export async function startManagedShard(lab: Lab, flavor: Flavor, config: Tree = {}): Promise<ManagedShard> {
  const servers = (await startMysqlShard(lab, flavor, 3)) as [Mysql, Mysql, Mysql];
  const [old, ...replicas] = servers;
  await old.query(CREATE_LEDGER);
  const orchestrator = await startOrchestrator(
    lab,
    servers.map(({ address }) => address),
  );
  const splitguard = await prepareMysqlSplitguard(lab, [old], { orchestrator: { urls: orchestrator.urls }, ...config });
  for (const replica of replicas) await replica.catchUp(old);
  return new ManagedShard(...servers, orchestrator, splitguard);
}
