import { MAX_ANSWER_AGE_MS } from "../../core/guards.ts";
import type { NodeView, Snapshot } from "../../core/snapshot.ts";
import type { ObservedCluster } from "../../observe/cluster.ts";
import type { Clock } from "../../support/clock.ts";
import { messageOf } from "../../support/errors.ts";
import { fillPlaceholders, type PlaceholderValues } from "../../support/placeholders.ts";
import { oneLine, runCommand } from "../../support/run-command.ts";
import type { CommandLayerSettings } from "./config.ts";
import { type Judgement, judge, type Sighting } from "./judge.ts";
import type { FenceLayer, FenceTarget } from "./layer.ts";
import { Lookout } from "./lookout.ts";
import { type NameCheck, valuesFor } from "./node-commands.ts";

const PAUSE_MS = 250;
/** After a failure no new connection may get in, so the one that did is kept for the retries. */
const KEEP_LOOKOUT_MS = 60_000;

/** A fence by an operator's command: a firewall, a power switch, a cloud API. */
export class CommandLayer implements FenceLayer {
  readonly name: string;
  readonly complete = true;
  readonly #settings: CommandLayerSettings;
  readonly #cluster: ObservedCluster;
  readonly #clock: Clock;
  readonly #isUnique: NameCheck;
  readonly #kept = new Map<string, { lookout: Lookout; timer: NodeJS.Timeout }>();
  /** By address, where `apply` was called: whether its command ever started. */
  readonly #started = new Map<string, boolean>();

  constructor(settings: CommandLayerSettings, cluster: ObservedCluster, clock: Clock, isUnique: NameCheck) {
    this.name = settings.name;
    this.#settings = settings;
    this.#cluster = cluster;
    this.#clock = clock;
    this.#isUnique = isUnique;
  }

  /** Why the layer could not be used on this node, if it could not. */
  obstacle(snapshot: Snapshot, node: NodeView): string | undefined {
    try {
      this.#valuesFor(snapshot, node);
      return undefined;
    } catch (error) {
      return messageOf(error);
    }
  }

  describe({ snapshot, node }: FenceTarget): string {
    const obstacle = this.obstacle(snapshot, node);
    if (obstacle) return `The layer ${this.name} cannot fence ${node.name}: ${obstacle}.`;
    const values = this.#valuesFor(snapshot, node);
    const [apply, undo] = [this.#settings.apply, this.#settings.undo].map((words) => fillPlaceholders(words, values));
    return `Fence ${node.name} by ${this.name}: ${apply?.join(" ")} (to undo: ${undo?.join(" ")})`;
  }

  async apply({ snapshot, node }: FenceTarget): Promise<string> {
    this.#started.set(node.address, this.#started.get(node.address) ?? false);
    const values = this.#valuesFor(snapshot, node);
    this.#spareOthers(snapshot, node, values);
    const present = await this.#lookAgain(snapshot, node);
    const inSight = present.nodes.some(({ address, server }) => address === node.address && server);

    const lookout = this.#takeLookout(node) ?? new Lookout(this.#cluster, node.address, this.#clock);
    try {
      // The last sample may be from just before a partition, which must not pass for the command's effect.
      const seenBefore = inSight && (await lookout.takePosition());
      this.#started.set(node.address, true);
      await this.#change(this.#settings.apply, values);
      const { verified, says } = await this.#untilVerified(async () => {
        const confirmation = await this.#confirmation(values);
        return judge({ seenBefore, confirmation, ...(await lookout.look()) });
      });
      if (!verified) throw new Error(`the command ran, but ${says}`);
      lookout.close();
      return says;
    } catch (error) {
      const timer = setTimeout(() => this.#takeLookout(node)?.close(), KEEP_LOOKOUT_MS).unref();
      this.#kept.set(node.address, { lookout, timer });
      throw error;
    }
  }

  async undo({ snapshot, node }: FenceTarget): Promise<void> {
    this.#takeLookout(node)?.close();
    // Commands that could not even be formed have left nothing to undo.
    if (this.#started.get(node.address) === false && this.obstacle(snapshot, node)) return;
    const values = this.#valuesFor(snapshot, node);
    await this.#change(this.#settings.undo, values);
    const { verified, says } = await this.#untilVerified(async () => {
      const confirmation = await this.#confirmation(values);
      const stillUp = confirmation !== undefined && confirmation.objection === undefined;
      return { verified: !stillUp, says: "the undo command ran, but the verify command still confirms the fence" };
    });
    if (!verified) throw new Error(says);
  }

  get recheckIntervalMs(): number {
    return this.#settings.recheck_interval;
  }

  /** Why the verify command no longer confirms the fence, if it fails twice in a row. */
  async recheck(snapshot: Snapshot, node: NodeView): Promise<string | undefined> {
    const objection = async () => (await this.#confirmation(this.#valuesFor(snapshot, node)))?.objection;
    return this.obstacle(snapshot, node) ?? ((await objection()) && (await objection()));
  }

  /** A BMC address pasted twice, or a host that two members share, must not take the leader down. */
  #spareOthers(snapshot: Snapshot, node: NodeView, values: PlaceholderValues): void {
    const commandWith = (own: PlaceholderValues) => fillPlaceholders(this.#settings.apply, own).join("\0");
    for (const other of snapshot.nodes) {
      const leads = other.member === snapshot.leadership?.holder || other.server?.writable;
      const same = other.address === node.address || (node.server && other.server?.serverId === node.server.serverId);
      if (!leads || same || this.obstacle(snapshot, other)) continue;
      if (commandWith(this.#valuesFor(snapshot, other)) === commandWith(values))
        throw new Error(`the very same command would fence ${other.name}, so it was not run`);
    }
  }

  /** The layers before this one may have taken their whole deadlines. */
  async #lookAgain(decided: Snapshot, { member, name }: NodeView): Promise<Snapshot> {
    if (this.#clock.nowMs() - decided.atMs <= MAX_ANSWER_AGE_MS) return decided;
    const present = await this.#cluster.look();
    const [was, is] = [decided.leadership, present.leadership];
    if (is?.holder === member && is.term !== was?.term) throw new Error(`${name} has taken the lease meanwhile`);
    if (was?.trust === "quorum" && is?.trust !== "quorum") throw new Error("the authority can no longer be trusted");
    return present;
  }

  async #untilVerified(check: () => Promise<Judgement>): Promise<Judgement> {
    const untilMs = this.#clock.nowMs() + this.#settings.verify_timeout;
    for (;;) {
      const judgement = await check();
      if (judgement.verified || this.#clock.nowMs() >= untilMs) return judgement;
      await this.#clock.sleep(PAUSE_MS);
    }
  }

  async #confirmation(values: PlaceholderValues): Promise<Sighting["confirmation"]> {
    const { verify, verify_output: expected } = this.#settings;
    if (!verify) return undefined;
    try {
      const output = await this.#run(verify, values);
      const matches = expected === undefined || output.split("\n").some((line) => line.trim() === expected);
      return matches ? {} : { objection: `it printed "${oneLine(output)}"` };
    } catch (error) {
      return { objection: messageOf(error) };
    }
  }

  /** Some programs fail when there is nothing left to do. The effect is verified all the same. */
  async #change(command: readonly string[], values: PlaceholderValues): Promise<void> {
    const { harmless_error: harmless } = this.#settings;
    await this.#run(command, values).catch((error) => {
      if (harmless === undefined || !messageOf(error).includes(harmless)) throw error;
    });
  }

  #run(command: readonly string[], values: PlaceholderValues): Promise<string> {
    const { timeout, cwd, env, env_files } = this.#settings;
    return runCommand(command, { values, timeoutMs: timeout, cwd, env: { ...env, ...env_files } });
  }

  #valuesFor(snapshot: Snapshot, node: NodeView): PlaceholderValues {
    return valuesFor(this.#settings, snapshot, node, this.#isUnique);
  }

  #takeLookout({ address }: NodeView): Lookout | undefined {
    const kept = this.#kept.get(address);
    clearTimeout(kept?.timer);
    this.#kept.delete(address);
    return kept?.lookout;
  }
}
