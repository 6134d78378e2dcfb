import { PatroniAuthority } from "../../../src/authorities/patroni/authority.ts";
import type { FleetLayout } from "../../../src/observe/fleet.ts";
import { SQL_LAYER } from "../../../src/playbooks/context.ts";
import { ReconcilePlaybook } from "../../../src/playbooks/reconcile/playbook.ts";
import type { Runtime } from "../../../src/runtime.ts";
import type { Log } from "../../../src/support/log.ts";
import { assembleWatchdog, type Watchdog } from "../../../src/watchdog.ts";
import type { World } from "../world/world.ts";
import { simulatedEngine, simulatedFirewall } from "./engine.ts";
import type { Host } from "./host.ts";
import { OwnJournal, SharedJournal } from "./journal.ts";
import type { Onlooker } from "./onlooker.ts";
import { Process } from "./process.ts";
import { simulatedAgents, simulatedStore } from "./store.ts";
import { adoptTasks } from "./tasks.ts";

/** The timeout runs on the real clock, and is far longer than any schedule takes. */
const RECOVERY = { rebuild_after: 1000, timeout: 30_000 };
const LOGINS = { evidence: { user: "evidence" } };
const APPROVALS = { expire_after: 600_000, required: { fence: 1, release: 1, rebuild: 1, replay: 1 } };

/** The real watchdog, started as `serve` starts it, on simulated ports. */
export class Instance {
  readonly process: Process;
  readonly watchdog: Watchdog;
  /** What this instance believes: the news of a handover takes a while. */
  acts: boolean;

  constructor(host: Host, world: World, onlooker: Onlooker, acts: boolean) {
    const process = new Process(host, world);
    const { setup, random } = world;
    const layers = [SQL_LAYER, ...(setup.firewall ? [simulatedFirewall(process, onlooker)] : [])] as const;
    this.process = process;
    this.acts = acts;
    this.watchdog = assembleWatchdog({
      layout: layoutOf(process, onlooker),
      journal: new (setup.instances === "shared" ? SharedJournal : OwnJournal)(process, onlooker),
      clock: process,
      log: logOf(process, onlooker),
      randomHex: () => random.hex(),
      policy: () => setup.policy,
      approvals: () => APPROVALS,
      layersFor: () => layers,
      actsOn: () => this.acts,
      reconciler: () => reconciler,
      onRefusal() {},
    });
    const config = { instance: host.name, data_dir: adoptTasks(process, onlooker), recovery: RECOVERY };
    const reconciler = setup.reconciles
      ? new ReconcilePlaybook({ ...this.watchdog, config } as unknown as Runtime)
      : undefined;
    void this.#start();
  }

  kill(): void {
    this.process.kill();
    void this.watchdog.runner.stop();
    this.watchdog.fleet.close();
  }

  async #start(): Promise<void> {
    const { fleet, runner } = this.watchdog;
    await fleet.discover();
    if (this.process.state === "dead") return;
    fleet.start();
    runner.start();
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
  const write = (fields: { cluster?: string; error?: string }, message: string) => {
    if (process.state === "dead") return;
    if (timeline.trace) timeline.note(process.host.name, `${fields.cluster}: "${message}"`);
    if (message === "a pass failed") onlooker.failed(process, `${message}: ${fields.error}`);
  };
  return { debug: write, info: write, warn: write, error: write } as unknown as Log;
}
