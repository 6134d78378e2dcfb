import { rename } from "node:fs/promises";
import pLimit from "p-limit";
import type { Login } from "../../config/fields.ts";
import { endpointFor } from "../../config/logins.ts";
import type { Incident, Plan } from "../../core/incident.ts";
import type { SeenNode } from "../../core/picture.ts";
import { livePlan } from "../../core/reconcile.ts";
import { withCopy, withRecovery, withReplay } from "../../core/reconcile-results.ts";
import type { Reconciliation } from "../../core/reconciliation.ts";
import type { Facts, Job } from "../../core/standpoint.ts";
import type { Note } from "../../incidents/book.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import type { Runtime } from "../../runtime.ts";
import { splitAddress } from "../../support/address.ts";
import { isoNow } from "../../support/clock.ts";
import { messageOf } from "../../support/errors.ts";
import { runCommand } from "../../support/run-command.ts";
import { counted } from "../../support/words.ts";
import { inChild } from "./child.ts";
import type { CommandValues } from "./config.ts";
import { placesOf } from "./places.ts";

/** Across the fleet. Copies race a rewind, so many run at once; decoding takes a core and much memory. */
const copying = pLimit(16);
const decoding = pLimit(2);

const FAILURES: Record<Job, Note> = {
  copy: { kind: "evidence-failed", message: "The evidence could not be copied, so nothing that erases it will run" },
  "top-up": {
    kind: "evidence-failed",
    message: "The evidence could not be copied, so nothing that erases it will run",
  },
  verify: { kind: "evidence-failed", message: "The evidence is damaged, so nothing that erases the original will run" },
  recover: { kind: "recovery-failed", message: "The lost rows could not be recovered" },
  upload: { kind: "upload-failed", message: "The evidence could not be uploaded" },
  replay: { kind: "replay-failed", message: "The replay failed; what it applied stays, and will not be applied again" },
  follow: { kind: "follow-failed", message: "The node could not be pointed at the survivor, and stays fenced" },
  rebuild: { kind: "rebuild-failed", message: "The rebuild failed" },
};

/** The slow steps of one incident, each with what it leaves in the journal. */
export class Work {
  readonly #runtime: Runtime;
  readonly #cluster: ObservedCluster;
  readonly #facts: Facts;
  readonly #places: ReturnType<typeof placesOf>;

  constructor(runtime: Runtime, cluster: ObservedCluster, facts: Facts) {
    this.#runtime = runtime;
    this.#cluster = cluster;
    this.#facts = facts;
    this.#places = placesOf(runtime.config, facts.incident.id);
  }

  /** Edits the incident and its record, which `edit` may replace. */
  note(edit: (record: Reconciliation, draft: Incident) => Note | undefined): Promise<boolean> {
    return this.#runtime.book.update(this.#facts.incident.id, (draft) => {
      draft.reconciliation ??= { evidence: "copying", gaps: [] };
      return edit(draft.reconciliation, draft);
    });
  }

  async copy(node: SeenNode, survivor: SeenNode, afterLastCommit: boolean, signal: AbortSignal): Promise<void> {
    const { config, clock } = this.#runtime;
    const { incident } = this.#facts;
    const { engine, logins } = this.#cluster.settings;
    const { bundleDir } = this.#places;
    const side = (server: SeenNode) => ({ ...this.#endpoint(server, logins.evidence), node: server.name });
    const job = {
      engine,
      bundleDir,
      incident: incident.id,
      cluster: incident.cluster,
      loser: side(node),
      survivor: side(survivor),
    };
    const baseBackup = afterLastCommit && config.recovery.base_backup;
    const preserved = await copying(() => inChild("preserve", { ...job, baseBackup }, signal));
    // Behind a fence from outside, the node itself cannot tell that its commits have stopped.
    const unsure = preserved.provisional && (incident.fence?.verified_by ?? "sql") === "sql";
    const copy = { ...preserved, node, survivor, afterLastCommit: afterLastCommit && !unsure };
    await this.note((before, draft) => {
      const record = withCopy(before, copy, config.instance, isoNow(clock));
      Object.assign(draft, { reconciliation: record, evidence_dir: bundleDir });
      // What a person was asked to approve rested on the earlier copy.
      const plan = livePlan(draft);
      if (plan && plan.kind !== "fence") plan.status = "void";
      if (before.evidence === "verified" && !record.final) return undefined;
      const commits = Object.entries(record.commits ?? {}).map(
        ([name, count]) => `${counted(count, "commit")} on ${name}`,
      );
      const found = record.fork ? `Since the fork at ${record.fork}: ${commits.join(", ")}.` : "Nothing diverged.";
      const gap = record.final && record.gaps[0];
      const message = gap ? `It is incomplete: ${gap}.` : record.fork || record.final ? found : "";
      return {
        kind: record.final ? "evidence-final" : "evidence-saved",
        message:
          `Saved ${node.name}'s log ${record.final ? "to its end" : "so far"} in ${bundleDir}. ${message}`.trim(),
      };
    });
  }

  async verify(signal: AbortSignal): Promise<void> {
    const { bundleDir } = this.#places;
    await inChild("verify", { bundleDir }, signal).catch(async (error) => {
      // It is set aside, never deleted, so that the next copy starts anew while the original is still there.
      if (!signal.aborted) await rename(bundleDir, `${bundleDir}-damaged-${Date.now()}`).catch(() => {});
      throw error;
    });
  }

  async recover(signal: AbortSignal): Promise<void> {
    const { leader, incident, mode } = this.#facts;
    const { engine, logins } = this.#cluster.settings;
    const { bundleDir, outDir } = this.#places;
    const survivor = leader && logins.replay && this.#endpoint(leader, logins.replay);
    const rehearse = this.#runtime.config.recovery.rehearse && mode !== "observe";
    const summary = await decoding(() => inChild("recover", { engine, bundleDir, outDir, survivor, rehearse }, signal));
    await this.note((before, draft) => {
      const record = withRecovery(before, summary, outDir);
      draft.reconciliation = record;
      const { transactions, rows, rehearsal } = summary;
      const sentences = [
        record.gaps.length > 0 && `Incomplete, so more may be lost (${record.gaps[0]}).`,
        `Recovered ${counted(transactions.total, "transaction")} with ${counted(rows.total, "row")} from ${incident.node}, in ${outDir}.`,
        summary.acknowledgement_unknown && rows.total > 0 && "Acknowledgement unknown: clients may have retried them.",
        survivor &&
          `Transactions: ${transactions.clean} clean, ${transactions.same} already there, ${transactions.conflict} in conflict, ${transactions.held} held.`,
        summary.coinciding > 0 &&
          `${counted(summary.coinciding, "transaction")} updated rows to the same value on both sides, which can hide a lost increment: check the rows marked same, then close the incident.`,
        rehearsal &&
          ("error" in rehearsal
            ? "The rehearsal failed; the report says why."
            : `In a rehearsal ${rehearsal.applied} went through and ${rehearsal.held} did not.`),
      ];
      return { kind: "recovered", message: sentences.filter(Boolean).join(" ") };
    });
  }

  async upload(signal: AbortSignal): Promise<void> {
    const { config, clock } = this.#runtime;
    if (config.recovery.upload_command) await this.#command(config.recovery.upload_command, signal);
    await this.note((record) => {
      record.uploaded_at = isoNow(clock);
      if (record.lost) record.error = undefined;
      return { kind: "uploaded", message: "The upload command succeeded." };
    });
  }

  async follow(leader: SeenNode): Promise<void> {
    const { node, address } = this.#facts.incident;
    if (!(await this.#cluster.engine.follow?.(address, leader.address))) {
      throw new Error(`${node} has transactions that ${leader.name} lacks, so it must be rebuilt`);
    }
    await this.#cluster.sample(address);
    await this.note((record) => {
      record.error = undefined;
      return { kind: "following", message: `${node} now replicates from ${leader.name}.` };
    });
  }

  async replay(plan: Plan, leader: SeenNode, signal: AbortSignal): Promise<void> {
    const { engine, logins } = this.#cluster.settings;
    const survivor = this.#endpoint(leader, logins.replay);
    const outcome = await inChild("replay", { engine, outDir: this.#places.outDir, survivor }, signal);
    await this.note((before, draft) => {
      const record = withReplay(before, outcome, isoNow(this.#runtime.clock));
      draft.reconciliation = record;
      if (draft.plan?.id === plan.id) draft.plan.status = "done";
      const left = record.outstanding?.transactions;
      const rest = left
        ? ` ${left} did not go back (${outcome.held} were stopped by their guards): see the report, then close the incident.`
        : "";
      const count = counted(outcome.applied + outcome.already, "transaction");
      return { kind: "replayed", message: `Replayed ${count} on ${leader.name}.${rest}` };
    });
  }

  async rebuild(plan: Plan, signal: AbortSignal): Promise<void> {
    const { config, clock } = this.#runtime;
    const { link } = this.#cluster;
    const { node, incident } = this.#facts;
    const command = this.#facts.rebuilder === "command" && config.recovery.rebuild_command;
    if (command) await this.#command(command, signal);
    else await link?.authority.rebuild?.(link.cluster, node?.member ?? incident.node);
    await this.note((record, draft) => {
      Object.assign(record, { waiting_since: isoNow(clock), error: undefined });
      if (draft.plan?.id === plan.id) draft.plan.status = "done";
      const message = command
        ? `The rebuild command for ${incident.node} succeeded.`
        : `The manager is rebuilding ${incident.node}.`;
      return { kind: "rebuilt", message };
    });
  }

  failed(job: Job, cause: unknown): Promise<boolean> {
    const { kind, message } = FAILURES[job];
    const error = messageOf(cause);
    if (kind === "evidence-failed" && this.#facts.record.evidence !== "failed") {
      this.#runtime.onRefusal({ rule: "evidence-first", outcome: "refuse", reason: error });
    }
    return this.note((record, draft) => {
      const repeated = record.error === error;
      record.error = error;
      if (kind === "evidence-failed") Object.assign(record, { evidence: "failed", final: false });
      if (job === "recover") record.stale = undefined;
      const plan = livePlan(draft);
      const ownPlan = plan?.status === "approved" && (job === "follow" || plan.kind === job);
      if (ownPlan) plan.status = "failed";
      return repeated && !ownPlan ? undefined : { kind, message: `${message}: ${error}` };
    });
  }

  #endpoint({ address }: SeenNode, login: Login | undefined) {
    if (!login) throw new Error("its login is no longer configured");
    return endpointFor(address, login, this.#cluster.settings.logins);
  }

  /** Each value is a placeholder, and also an environment variable for values that are no plain word. */
  async #command({ words, cwd }: { words: string[]; cwd: string }, signal: AbortSignal): Promise<void> {
    const { incident, leader, snapshot } = this.#facts;
    const node = splitAddress(incident.address);
    const survivor = leader && splitAddress(leader.address);
    const values: CommandValues = {
      incident: incident.id,
      cluster: incident.cluster,
      engine: snapshot.engine,
      node: incident.node,
      host: node.host,
      port: String(node.port),
      survivor: leader?.name,
      survivor_host: survivor?.host,
      survivor_port: survivor?.port.toString(),
      evidence_dir: this.#places.bundleDir,
    };
    const env = Object.fromEntries(
      Object.entries(values).map(([name, value]) => [`SPLITGUARD_${name.toUpperCase()}`, value ?? ""]),
    );
    await runCommand(words, { values, env, cwd, signal, timeoutMs: this.#runtime.config.recovery.timeout });
  }
}
