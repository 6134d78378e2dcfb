import type { FenceMarker, ServerSample } from "../../../src/core/snapshot.ts";
import type { Engine, FenceSession, Inspection, Probe } from "../../../src/engines/engine.ts";
import type { FenceLayer, FenceTarget } from "../../../src/playbooks/layers/layer.ts";
import { GATE, type Server, type Settings } from "../world/server.ts";
import type { Shard } from "../world/shard.ts";
import type { Act, Onlooker } from "./onlooker.ts";
import { Failure, type Process, REFUSED, TIMED_OUT } from "./process.ts";

const PROBE_TIMEOUT_MS = 1500;
const STATEMENT_TIMEOUT_MS = 2000;
const QUIET_MS = 200;
const CHANGES = new Set<string | undefined>(["mark", "gate", "restore", "unmark"]);
const TERMINATED = new Failure("the server ended this session");

export function simulatedEngine(process: Process, shard: Shard, onlooker: Onlooker): Engine {
  const { host } = process;
  return {
    probe: (address) => probeOf(process, shard, address, onlooker),
    openFenceSession(address) {
      const named = serverAt(shard, address);
      const server = host.misrouted.on ? (shard.holder ?? named) : named;
      return process.call({
        timeoutMs: STATEMENT_TIMEOUT_MS,
        arrives: () => host.reaches(server),
        serve() {
          if (!server.up) throw REFUSED;
          return new Session(process, shard, server, onlooker);
        },
      });
    },
    witness: () => Promise.reject(new Error("the simulated layer needs no witness")),
    undoInstructions: () => "ALTER SYSTEM RESET",
  };
}

function serverAt(shard: Shard, address: string): Server {
  const server = shard.addresses.get(address);
  if (!server) throw new Error(`${shard.name} has no address ${address}`);
  return server;
}

function markerOf({ marker }: Settings): FenceMarker | undefined {
  return marker && { kind: marker.kind, incident: marker.incident, node: marker.node };
}

function probeOf(process: Process, shard: Shard, address: string, onlooker: Onlooker): Probe {
  const server = serverAt(shard, address);
  const arrives = () => process.host.reaches(server, address);
  return {
    sample() {
      const sampledAtMs = process.nowMs();
      onlooker.probed(process, server);
      return process.call({ timeoutMs: PROBE_TIMEOUT_MS, arrives, serve: () => sampleOf(shard, server, sampledAtMs) });
    },
    close() {},
  };
}

function sampleOf(shard: Shard, server: Server, sampledAtMs: number): ServerSample {
  if (!server.up) throw REFUSED;
  shard.advance();
  const { role, position } = server;
  return {
    sampledAtMs,
    serverId: server.id,
    lineage: server.lineage,
    version: "15",
    role,
    writable: role === "primary" && !server.gated,
    fence: markerOf(server.loaded),
    timeline: server.timeline,
    positionBytes: position,
    transactions: position,
    streaming: role === "standby" ? server.streaming : undefined,
  };
}

/** The fencer's connection. A fence and a lift each take two statements, so either can be cut in half. */
class Session implements FenceSession {
  alive = true;
  readonly #process: Process;
  readonly #shard: Shard;
  readonly #server: Server;
  readonly #onlooker: Onlooker;
  readonly #boot: number;
  #terminated = false;
  #lockedAtMs = Number.NEGATIVE_INFINITY;

  constructor(process: Process, shard: Shard, server: Server, onlooker: Onlooker) {
    this.#process = process;
    this.#shard = shard;
    this.#server = server;
    this.#onlooker = onlooker;
    this.#boot = server.boots;
    process.cleanups.add(() => this.close());
  }

  lock(): Promise<void> {
    return this.#query("lock", () => {
      const server = this.#server;
      if (server.lock instanceof Session && server.lock !== this) {
        server.lock.#terminated = true;
        this.#note(`takes the lock on ${server.name} from ${server.lock.#process.host.name}`);
      } else this.#note(`locks ${server.name}`);
      server.lock = this;
      this.#lockedAtMs = this.#process.world.timeline.nowMs;
    });
  }

  unlock(): Promise<void> {
    return this.#query(undefined, () => this.#letGo());
  }

  inspect(): Promise<Inspection> {
    return this.#query("inspect", () => {
      const { id, lineage, role, written, loaded } = this.#server;
      const settings = written.marker ? written : loaded;
      const previous = { gate: settings.marker ? settings.marker.previous : written.gate };
      return { serverId: id, lineage, role, fence: markerOf(settings), previous };
    });
  }

  async apply(marker: FenceMarker, previous: Record<string, string | null>): Promise<void> {
    const server = this.#server;
    await this.#query("mark", (issuedAtMs) => {
      this.#onlooker.fencing(this.#act(issuedAtMs), marker);
      this.#change(`gets a ${marker.kind} marker`, () => {
        server.written = { ...server.written, marker: { ...marker, previous: previous.gate ?? null } };
      });
    });
    await this.#query("gate", () =>
      this.#change(server.ignoresFence.on ? "ignores a fence" : "IS FENCED", () => {
        server.written = { ...server.written, gate: GATE };
        server.reload();
      }),
    );
  }

  async verify(): Promise<string> {
    await new Promise<void>((resolve) => this.#process.after(QUIET_MS, resolve));
    return this.#query("verify", () => {
      if (!this.#server.gated) throw new Failure("the fence's settings did not take effect");
      return "commits have stopped";
    });
  }

  async sweep(): Promise<number> {
    return 0;
  }

  async lift(): Promise<void> {
    const server = this.#server;
    const found = await this.#query("restore", (issuedAtMs) => {
      const marker = server.written.marker ?? server.loaded.marker;
      if (!marker) return false;
      this.#onlooker.lifting(this.#act(issuedAtMs));
      server.written = { ...server.written, gate: marker.previous };
      return true;
    });
    if (!found) return;
    await this.#query("unmark", (issuedAtMs) => {
      this.#change("IS UNFENCED", () => {
        server.written = { gate: server.written.gate };
        server.reload();
      });
      this.#onlooker.lifted(this.#act(issuedAtMs));
    });
  }

  close(): void {
    this.alive = false;
    if (this.#process.host.reaches(this.#server)) this.#letGo();
  }

  #letGo(): void {
    if (this.#server.lock === this) this.#server.lock = undefined;
  }

  #act(issuedAtMs: number): Act {
    const session = { holdsLock: this.#server.lock === this, lockedAtMs: this.#lockedAtMs };
    return { process: this.#process, shard: this.#shard, server: this.#server, issuedAtMs, session };
  }

  #note(what: string): void {
    this.#process.world.timeline.note(this.#process.host.name, `${this.#shard.name}: ${what}`);
  }

  #change(what: string, change: () => void): void {
    this.#shard.change(this.#server, `${what}, by ${this.#process.host.name}`, change);
  }

  async #query<T>(step: string | undefined, serve: (issuedAtMs: number) => T): Promise<T> {
    if (!this.alive) throw TERMINATED;
    try {
      return await this.#process.call({
        step,
        timeoutMs: STATEMENT_TIMEOUT_MS,
        arrives: () => this.#process.host.reaches(this.#server),
        serve: (issuedAtMs) => {
          if (this.#terminated && CHANGES.has(step)) this.#onlooker.lockedOut();
          if (this.#terminated || this.#boot !== this.#server.boots) throw TERMINATED;
          return serve(issuedAtMs);
        },
      });
    } catch (error) {
      if (error === TERMINATED || error === TIMED_OUT) this.close();
      throw error;
    }
  }
}

/** A layer that needs no connection to the server, and that no lock can stop. */
export function simulatedFirewall(process: Process, onlooker: Onlooker): FenceLayer {
  const { host, world } = process;
  const run = ({ snapshot, node }: FenceTarget, step: string, work: (act: Act) => void) => {
    const shard = world.shard(snapshot.cluster);
    return process.call({
      step,
      timeoutMs: STATEMENT_TIMEOUT_MS,
      arrives: () => true,
      serve(issuedAtMs) {
        if (world.firewallBroken.on) throw new Failure("the command failed");
        work({ process, shard, server: serverAt(shard, node.address), issuedAtMs });
      },
    });
  };
  return {
    name: "firewall",
    complete: true,
    describe: ({ node }) => `Shut ${node.name} off.`,
    async apply(target) {
      await run(target, "firewall", (act) => {
        onlooker.fencing(act, undefined);
        act.shard.change(act.server, `IS FIREWALLED, by ${host.name}`, () => {
          act.server.firewall = host.journal;
        });
      });
      return "no client gets through";
    },
    undo: (target) =>
      run(target, "restore", (act) => {
        if (!act.server.firewall) return;
        onlooker.lifting(act);
        act.shard.change(act.server, `IS NO LONGER FIREWALLED, by ${host.name}`, () => {
          act.server.firewall = undefined;
        });
      }),
  };
}
