import { PatroniAuthority } from "../../../src/authorities/patroni/authority.ts";
import type { Journal } from "../../../src/incidents/journal.ts";
import type { FleetLayout } from "../../../src/observe/fleet.ts";
import { SQL_LAYER } from "../../../src/playbooks/context.ts";
import { ReconcilePlaybook } from "../../../src/playbooks/reconcile/playbook.ts";
import { Replica } from "../../../src/replication/replica.ts";
import type { Runtime } from "../../../src/runtime.ts";
import type { Log } from "../../../src/support/log.ts";
import { assembleWatchdog, type Watchdog } from "../../../src/watchdog.ts";
import { PREFIX, type World } from "../world/world.ts";
import { simulatedEngine, simulatedFirewall } from "./engine.ts";
import { simulatedEtcd } from "./etcd-client.ts";
import type { Host } from "./host.ts";
import { OwnJournal, overlook } from "./journal.ts";
import type { Onlooker } from "./onlooker.ts";
import { Process } from "./process.ts";
import { simulatedAgents, simulatedStore } from "./store.ts";
import { adoptTasks } from "./tasks.ts";

/** The timeout runs on the real clock, and is far longer than any schedule takes. */
const RECOVERY = { rebuild_after: 1000, timeout: 30_000 };
const LOGINS = { evidence: { user: "evidence" } };
const APPROVALS = { expire_after: 600_000, required: { fence: 1, release: 1, rebuild: 1, replay: 1 } };

/** The real watchdog and replica, started and stopped as `serve` does it, on simulated ports. */
export class Instance {
  readonly process: Process;
  /** There is one from the time when it first `serves`. */
  watchdog!: Watchdog;
  serves = false;
  readonly #replica?: Replica;
  #reconciler?: ReconcilePlaybook;

  constructor(host: Host, world: World, onlooker: Onlooker) {
    const process = new Process(host, world);
    const { setup, random } = world;
    const [folder, log] = [new OwnJournal(process), logOf(process, onlooker)];
    this.process = process;
    if (setup.instances === "shared") {
      const settings = { etcd: [], prefix: PREFIX, lease_ttl: setup.replication.leaseTtlMs };
      const ports = { etcd: simulatedEtcd(process, onlooker), clock: process, uniqueId: () => random.hex() };
      this.#replica = new Replica(settings, host.name, folder, log, ports);
    }
    void this.#start(this.#replica?.journal ?? folder, log, onlooker);
  }

  async stop(): Promise<void> {
    this.serves = false;
    await this.watchdog.runner.stop();
    await this.#reconciler?.stop();
    await this.#replica?.stop();
    await this.watchdog.journal.close();
  }

  kill(): void {
    this.process.kill();
    void this.watchdog?.runner.stop();
    this.watchdog?.fleet.close();
  }

  async #start(journal: Journal, log: Log, onlooker: Onlooker): Promise<void> {
    const { process } = this;
    const { setup, random } = process.world;
    const replica = this.#replica;
    const dead = () => process.state === "dead";
    if (replica) await replica.prepare();
    if (dead()) return;
    const layers = [SQL_LAYER, ...(setup.firewall ? [simulatedFirewall(process, onlooker)] : [])] as const;
    this.watchdog = assembleWatchdog({
      layout: { ...layoutOf(process, onlooker), watches: replica?.watches.bind(replica) },
      journal: overlook(journal, process, onlooker),
      clock: process,
      log,
      randomHex: () => random.hex(),
      policy: () => setup.policy,
      approvals: () => APPROVALS,
      layersFor: () => layers,
      actsOn: (cluster) => replica?.actsOn(cluster) ?? true,
      reconciler: () => this.#reconciler,
      onRefusal() {},
    });
    const config = { instance: process.host.name, data_dir: adoptTasks(process, onlooker), recovery: RECOVERY };
    const runtime = { ...this.watchdog, config, registry: {} } as unknown as Runtime;
    const { fleet, runner, book } = runtime;
    if (setup.reconciles) this.#reconciler = new ReconcilePlaybook(runtime);
    book.on("event", (incident, event) => dead() || onlooker.announced(process, incident, event));
    this.serves = true;
    await fleet.discover();
    if (dead() || !this.serves) return;
    fleet.start();
    runner.start();
    await replica?.start(runtime);
  }
}

function layoutOf(process: Process, onlooker: Onlooker): FleetLayout {
  const { world } = process;
  const { mode, probeIntervalMs } = world.setup;
  const [store, agents] = [simulatedStore(process, onlooker), simulatedAgents(process, onlooker)];
  return {
    probeIntervalMs,
    authorities: [
      { name: "etcd", settings: {}, open: (memory) => new PatroniAuthority("etcd", store, agents, memory, process) },
    ],
    declared: [],
    settingsFor: (name, engine) => ({ name, engine, mode, logins: LOGINS, nodes: world.shard(name).declared }),
    engineFor: ({ name }) => simulatedEngine(process, world.shard(name), onlooker),
  };
}

function logOf(process: Process, onlooker: Onlooker): Log {
  const { timeline } = process.world;
  const write = (fields: { cluster?: string; error?: string }, message = String(fields)) => {
    if (process.state === "dead") return;
    if (timeline.trace) timeline.note(process.host.name, `${fields.cluster ? `${fields.cluster}: ` : ""}"${message}"`);
    if (message === "a pass failed") onlooker.failed(process, `${message}: ${fields.error}`);
  };
  return { debug: write, info: write, warn: write, error: write } as unknown as Log;
}
