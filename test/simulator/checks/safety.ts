import type { Incident, IncidentEvent } from "../../../src/core/incident.ts";
import type { FenceMarker } from "../../../src/core/snapshot.ts";
import type { Disk } from "../instance/journal.ts";
import type { Act, Onlooker, Reading } from "../instance/onlooker.ts";
import type { Process } from "../instance/process.ts";
import { TTL_MS } from "../world/etcd.ts";
import { commitsOnlyIn, type Log, type Server } from "../world/server.ts";
import type { Moment } from "./history.ts";
import type { Order, Records } from "./records.ts";
import type { Invariant } from "./violation.ts";

/**
 * No check can close the window between the last look and the step. So a step is held to what was true at some
 * time in a window before it: since the lock was taken, and never longer ago than this.
 */
const WINDOW_MS = 2100;
/** What the agents say is older: up to 2.5 s at the look. */
const AGENT_WINDOW_MS = WINDOW_MS + 2500 + 700;

type Findings = Partial<Record<Invariant, string | false>>;

/** The safety rules, judged at the instant when splitguard changes a server or its journal. */
export class Safety implements Onlooker {
  readonly #records: Records;
  /** The journals whose last fence on a server has not been seen through. Going on with it is no further fence. */
  readonly #unfinished = new Map<Server, Set<object>>();
  /** The plan that each process last said it would start. */
  readonly #starting = new Map<Process, string>();
  /** The rebuild plans that have run, with the folder that knew and the shared etcd's count of resets. */
  readonly #ran = new Map<string, { disk: Disk; resets: number }>();

  constructor(records: Records) {
    this.#records = records;
  }

  read(process: Process, prefix: string, reading: Reading): void {
    this.#records.knowledgeOf(process).hear(prefix, reading);
  }

  probed(process: Process, server: Server): void {
    this.#records.knowledgeOf(process).probedAtMs.set(server, process.world.timeline.nowMs);
  }

  announced(process: Process, { id }: Incident, event: IncidentEvent): void {
    this.#records.events.push({ id, event, process, disk: process.host.disk });
  }

  cutOff(process: Process): void {
    if (process.state !== "dead") this.#records.cutOffAtMs.set(process, process.world.timeline.nowMs);
  }

  failed(process: Process, message: string): void {
    this.#records.violate("no-crash", `${process.host.name}: ${message}`);
  }

  fencing(act: Act, marker: FenceMarker | undefined): void {
    const { process, shard, server, session } = act;
    const records = this.#records;
    this.#judge(act, "fenced", {
      mode: records.world.setup.mode === "observe" && "in observe mode",
      member: server.lineage !== shard.lineage && "which belongs to another cluster",
      fresh: session?.holdsLock === false && "without holding its lock",
    });
    // Completing a fence on a server that takes no writes anyway takes nothing away, unless it leads.
    const stands = server.loaded.marker && !server.accepts && (server.gated || shard.holder !== server);
    // Someone can take it down between the look and the step.
    const stood = ({ fenced, holder }: Moment) => fenced.includes(server) && holder !== server && !server.firewall;
    const completes = stands || records.historyOf(shard).ever(this.#windowOf(act), stood);
    // A firewall that shuts splitguard out as well makes its calls hang.
    if (!session && records.world.setup.firewall === "everyone") records.hinder(0);
    if (session ? completes : server.firewall) return;
    const orders = this.#ordersOn(server);
    if (orders.some(({ kind }) => kind === "fence") && (marker?.kind ?? "manual") === "manual") {
      records.count("fences by hand");
      return;
    }
    const terms = records.knowledgeOf(process).termsSince(shard, this.#windowOf(act));
    const approvals = orders.filter(
      ({ kind, journal, refused }) => kind === "approve" && !refused && journal === process.host.journal,
    );
    if (approvals.some((approval) => approval.terms?.some((term) => terms.includes(term)))) {
      records.count("approved fences");
      return;
    }
    if (records.world.setup.mode === "auto") this.#judgeAutomatic(act);
    else if (approvals.length > 0) this.#judge(act, "fenced", { fresh: "on an approval from another term" });
    else this.#judge(act, "fenced", { mode: "with no approval" });
  }

  lockedOut(): void {
    this.#records.count("steps stopped by the lock");
  }

  lifting(act: Act): void {
    const { shard, server, session } = act;
    const records = this.#records;
    records.count("lifts");
    this.#judge(act, "unfenced", { fresh: session?.holdsLock === false && "without holding its lock" });
    const sinceMs = act.issuedAtMs - AGENT_WINDOW_MS;
    const byHand = ({ kind, endedAtMs }: Order) => kind === "unfence" && endedAtMs === undefined;
    const { marker } = server.loaded;
    const isCopy = session && marker && shard.addresses.get(`${marker.node}.${shard.name}:5432`) !== server;
    if (this.#ordersOn(server).some(byHand) || isCopy || (session && !server.gated)) return;
    const history = records.historyOf(shard);
    const loses = ({ holder }: Moment) => holder !== undefined && holder !== server;
    const superseded = history.always(sinceMs, loses);
    if (superseded && server.role === "standby") records.count("releases");
    const keptAgentOut = session !== undefined || records.world.setup.firewall === "everyone";
    const staysFenced = session ? server.firewall : server.gated;
    this.#judge(act, "unfenced", {
      reversible:
        superseded &&
        !staysFenced &&
        history.always(sinceMs, ({ primaries }) => primaries.includes(server)) &&
        "which is still a primary while another node holds the lease",
      "evidence-first": superseded && keptAgentOut && server.role === "standby" && this.#unsavedCommits(act),
    });
  }

  lifted(act: Act): void {
    const { loaded, ownSetting } = act.server;
    this.#judge(act, "unfenced", {
      reversible: loaded.gate !== ownSetting && `and left its setting at ${loaded.gate}`,
    });
  }

  copied(log: Log): void {
    this.#records.evidence.push(log);
  }

  rebuilding(act: Act): void {
    this.#records.count("rebuilds");
    this.#judge(act, "rebuilt", { "runs-once": this.#spent(act) });
    this.#judge(act, "rebuilt", { "evidence-first": this.#unsavedCommits(act) });
  }

  journalled(process: Process, before: Incident | undefined, after: Incident, again: boolean): void {
    const records = this.#records;
    const shard = records.world.shard(after.cluster);
    const server = shard.addresses.get(after.address) as Server;
    const { nowMs } = records.world.timeline;
    const act = { process, shard, server, issuedAtMs: nowMs };
    if (after.plan && !records.planTerms.has(after.plan.id)) {
      records.planTerms.set(after.plan.id, records.knowledgeOf(process).termsSince(shard, nowMs - 4 * WINDOW_MS));
    }
    const started = after.reconciliation?.started_plan;
    if (started && after.events.at(-1)?.kind === "rebuild-started") this.#starting.set(process, started);
    if (again) return;
    const history = records.historyOf(shard);
    const accepts = ({ primaries, fenced }: Moment) => primaries.includes(server) && !fenced.includes(server);
    if (!["intended", "failed"].includes(after.fence?.status ?? "") && before?.fence?.status !== after.fence?.status)
      this.#unfinished.get(server)?.delete(process.host.journal);
    if (after.fence?.status === "verified" && before?.fence?.status !== "verified" && !after.fence.error) {
      const startedAtMs = nowMs - (process.wallMs() - Date.parse(after.fence.started_at));
      this.#judge(act, "recorded a verified fence on", {
        verified: history.always(startedAtMs, accepts) && "whose commits never stopped",
      });
    }
    if (after.outcome === "resolved" && !before?.outcome) {
      const rivals = (moment: Moment) => accepts(moment) && moment.holder !== server;
      const unheardMs = Math.min(nowMs - AGENT_WINDOW_MS, process.frozenAtMs - AGENT_WINDOW_MS);
      this.#judge(act, "resolved the incident on", {
        seen: history.always(unheardMs, rivals) && "which still accepts writes without the lease",
      });
    }
  }

  #judgeAutomatic(act: Act): void {
    const { process, shard, server, session, issuedAtMs } = act;
    const records = this.#records;
    const history = records.historyOf(shard);
    const knowledge = records.knowledgeOf(process);
    const sinceMs = this.#windowOf(act);
    const lookedAtMs = knowledge.lastLookAtMs(shard, issuedAtMs);
    const sinceBreakMs = issuedAtMs - knowledge.breakHeardAtMs;
    const others = (servers: readonly Server[]) => servers.some((other) => other !== server);
    const succeeded = ({ holder, candidates, primaries }: Moment) =>
      (holder !== undefined && holder !== server) || others(candidates) || others(primaries);
    const expired = ({ holder, registered }: Moment) => holder !== undefined || !registered.includes(server);
    const incidents = [...process.host.disk.all<Incident>("incidents").values()];
    const intended = ({ address, fence }: Incident) =>
      shard.addresses.get(address) === server && fence !== undefined && fence.status !== "lifted";
    const intent = incidents.find(intended);

    records.count(session ? "automatic fences" : "automatic fences from outside");
    if (shard.holder === server) records.count("fences that met a new leader in the window");
    this.#judge(act, "fenced", {
      quorum:
        (lookedAtMs < issuedAtMs - WINDOW_MS && "with no recent answer from the store") ||
        (sinceBreakMs > WINDOW_MS && sinceBreakMs < TTL_MS && "soon after the store went back in time") ||
        (history.always(sinceMs, ({ paused }) => paused) && "while the cluster is paused"),
      "not-the-leader": history.always(sinceMs, ({ holder }) => holder === server) && "which holds the lease",
      successor:
        (!history.ever(issuedAtMs - AGENT_WINDOW_MS, succeeded) && "the last writer, with no successor") ||
        (!history.ever(sinceMs, expired) && "whose lease has not expired, and has no new holder"),
      fresh: session && lookedAtMs < session.lockedAtMs && "without asking the store after taking the lock",
      bounded: this.#pastBounds(act, sinceMs, intent?.fence?.status === "armed"),
      reversible: !intent && !records.sharedIntents.has(server.address) && "with no intent in the journal",
    });
  }

  #pastBounds({ process, shard, server }: Act, sinceMs: number, armed: boolean): string | false {
    const { holds, automatic, world } = this.#records;
    // An instance that has not heard from etcd for this long either stops acting or counts as cut off.
    const newsMs = world.setup.replication.leaseTtlMs;
    const held = holds.some(
      (hold) =>
        (hold.process === process || (!this.#records.drifted && (hold.sharedAtMs ?? sinceMs) + newsMs < sinceMs)) &&
        (hold.shard ?? shard) === shard &&
        hold.fromMs < sinceMs &&
        hold.untilMs > world.timeline.nowMs,
    );
    if (held) return "under a hold";
    const { disk, journal } = process.host;
    const unfinished = this.#unfinished.get(server) ?? new Set();
    if (unfinished.has(journal)) return false;
    this.#unfinished.set(server, unfinished.add(journal));
    automatic.push({ shard, server, disk, process, armed });
    // An armed fence does not wait for the journal, so a crash can keep it from being counted.
    const known = (fence: { disk: Disk }) => fence.disk === disk || (journal !== disk && !this.#records.drifted);
    const counted = automatic.filter((fence) => known(fence) && !(fence.armed && fence.process.state === "dead"));
    const { per_cluster, fleet_share } = world.setup.policy.bounds;
    const here = counted.filter((fence) => fence.shard === shard).length;
    const clusters = new Set(counted.map((fence) => fence.shard)).size;
    return (
      (here > per_cluster && `as automatic fence ${here} there, of ${per_cluster} allowed`) ||
      (clusters > Math.max(3, Math.floor(world.shards.length * fleet_share)) && `in cluster ${clusters} of the fleet`)
    );
  }

  #spent({ process }: Act): string | false {
    const { world, withdrawn } = this.#records;
    const plan = this.#starting.get(process) ?? "";
    const [earlier, { disk }, { resets }] = [this.#ran.get(plan), process.host, world.commons];
    this.#ran.set(plan, { disk, resets });
    // When both etcd and the folder have lost the record, nothing is left that could know.
    const forgotten = earlier && earlier.resets !== resets && (earlier.disk !== disk || disk.unwritable.untilMs > 0);
    return (
      (earlier !== undefined && !forgotten && `for the second time on plan ${plan}`) ||
      (withdrawn.get(plan) === resets && `on plan ${plan}, which had ended before it began`)
    );
  }

  #unsavedCommits({ shard, server }: Act): string | false {
    shard.advance();
    const kept = [...shard.servers.filter((other) => other !== server), ...this.#records.evidence];
    const unsaved = Math.min(...kept.map((log) => commitsOnlyIn(server, log)));
    return unsaved > 0 && `with ${unsaved} commits of which there is no copy`;
  }

  #windowOf({ issuedAtMs, session }: Act): number {
    return Math.max(issuedAtMs - WINDOW_MS, session?.lockedAtMs ?? 0);
  }

  #ordersOn(server: Server): Order[] {
    return this.#records.orders.filter((order) => order.server === server);
  }

  #judge({ process, shard, server }: Act, deed: string, findings: Findings): void {
    for (const [invariant, finding] of Object.entries(findings)) {
      if (!finding) continue;
      const message = `${process.host.name} ${deed} ${shard.name}/${server.name}, ${finding}`;
      this.#records.violate(invariant as Invariant, message);
    }
  }
}
