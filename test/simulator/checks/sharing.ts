import { fenceMayBeUp, type Incident, type IncidentEvent, type Plan } from "../../../src/core/incident.ts";
import { fromBase64 } from "../../../src/etcd/client.ts";
import { isSameDocument } from "../../../src/replication/merge.ts";
import type { Deployment } from "../instance/deployment.ts";
import type { Instance } from "../instance/instance.ts";
import type { Entry } from "../world/etcd.ts";
import { PREFIX } from "../world/world.ts";
import { RECOVERY_MS } from "./liveness.ts";
import type { Records } from "./records.ts";

const JOURNAL = `${PREFIX}journal/`;
const OVER: readonly Plan["status"][] = ["rejected", "done", "void"];

/** What is promised of instances that share an etcd. */
export class Sharing {
  readonly #records: Records;
  readonly #deployment: Deployment;
  readonly #decoded = new WeakMap<Entry, unknown>();
  /** The plans that etcd has shown as over, since it was last wiped or restored. */
  readonly #over = new Map<string, number>();
  #epoch?: string;
  #owed?: { what: string; sinceMs: number };

  constructor(records: Records, deployment: Deployment) {
    this.#records = records;
    this.#deployment = deployment;
    const { commons, timeline } = records.world;
    deployment.onWake = () => this.checkOwners();
    commons.follow((keys) => {
      for (const key of keys) if (key.startsWith(`${JOURNAL}incidents/`)) this.#stored(key);
      if (commons.resets === 0) this.#checkEpoch();
      // Once the winner has heard of it.
      if (keys.some((key) => key.startsWith(`${PREFIX}live/owners/`))) timeline.after(5, () => this.checkOwners());
    });
  }

  /** An instance that etcd has just failed may carry on beside the one that is elected. */
  checkOwners(): void {
    const records = this.#records;
    for (const { name } of records.world.shards) {
      const sure = this.#deployment.actingOn(name).filter(({ process }) => !records.mayBeCutOff(process));
      if (sure.length > 1) records.violate("one-acts", `${namesOf(sure)} both act on ${name}`);
    }
  }

  /** Call while nothing else is going on. Returns whether the instances have come to agree. */
  settled(): boolean {
    const { world, hinderedUntilMs } = this.#records;
    const { nowMs } = world.timeline;
    if (world.commons.noQuorum.on) return true;
    const vacancy = this.#vacancy();
    const what = vacancy ?? this.#difference() ?? this.#loss();
    if (what === undefined) return true;
    if (this.#owed?.what !== what) this.#owed = { what, sinceMs: nowMs };
    if (nowMs > Math.max(this.#owed.sinceMs, hinderedUntilMs) + RECOVERY_MS)
      this.#records.violate(vacancy ? "one-acts" : "converges", what);
    return false;
  }

  #vacancy(): string | undefined {
    for (const { name } of this.#records.world.shards) {
      const known = this.#deployment.running.some(({ watchdog }) => watchdog.fleet.get(name));
      const acting = this.#deployment.actingOn(name);
      if (known && acting.length !== 1) return `${namesOf(acting) || "no instances"} act on ${name} for good`;
    }
    return undefined;
  }

  #difference(): string | undefined {
    const stored = [...this.#records.world.commons.keysAt().keys()];
    for (const { process, watchdog } of this.#deployment.running) {
      for (const collection of ["incidents", "holds"]) {
        const folder = `${JOURNAL}${collection}/`;
        const ours = watchdog.journal.all(collection);
        const keys = stored.filter((key) => key.startsWith(folder)).map((key) => key.slice(folder.length));
        const odd = [...keys, ...ours.keys()].find((key) => !isSameDocument(ours.get(key), this.#read(folder + key)));
        if (odd) return `${process.host.name} and etcd differ on ${collection}/${odd}`;
      }
    }
    return undefined;
  }

  #loss(): string | undefined {
    const same = (a: IncidentEvent, b: IncidentEvent) => a.at === b.at && a.kind === b.kind && a.actor === b.actor;
    for (const { id, event, process, disk } of this.#records.events) {
      // Its instance's folder may have been its only copy.
      if (process.state === "dead" && (disk !== process.host.disk || disk.unwritable.untilMs > 0)) continue;
      const incident = this.#read(`${JOURNAL}incidents/${id}`) as Incident | undefined;
      if (!incident?.events.some((other) => same(other, event)))
        return `incident ${id} has lost the event "${event.message}" of ${process.host.name}`;
    }
    return undefined;
  }

  /** A new epoch has every folder merged anew, which brings back holds that were released. */
  #checkEpoch(): void {
    const epoch = this.#records.world.commons.get(`${JOURNAL}head`)?.value;
    this.#epoch ??= epoch;
    if (epoch !== this.#epoch) this.#records.violate("converges", "an etcd that lost nothing was taken for restored");
  }

  #stored(key: string): void {
    const records = this.#records;
    const incident = this.#read(key) as Incident | undefined;
    if (incident && (fenceMayBeUp(incident) || incident.fence?.status === "armed"))
      records.sharedIntents.add(incident.address);
    const plan = incident?.plan;
    if (!plan) return;
    const { resets } = records.world.commons;
    if (OVER.includes(plan.status)) {
      if (incident.reconciliation?.started_plan !== plan.id && !this.#over.has(plan.id))
        records.withdrawn.set(plan.id, resets);
      this.#over.set(plan.id, resets);
    } else if (this.#over.get(plan.id) === resets && plan.status !== "failed")
      records.violate("runs-once", `the ${plan.kind} plan ${plan.id} was over, and is ${plan.status} again`);
  }

  #read(key: string): unknown {
    const entry = this.#records.world.commons.get(key);
    if (entry && !this.#decoded.has(entry)) this.#decoded.set(entry, JSON.parse(fromBase64(entry.value)).value);
    return entry && this.#decoded.get(entry);
  }
}

function namesOf(instances: Instance[]): string {
  return instances.map(({ process }) => process.host.name).join(" and ");
}
