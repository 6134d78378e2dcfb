import type { Agents } from "../../../src/authorities/patroni/agents.ts";
import type { PatroniStore, StoreAnswer } from "../../../src/authorities/patroni/store.ts";
import type { Agent } from "../world/agent.ts";
import { TTL_MS } from "../world/etcd.ts";
import type { Onlooker, Reading } from "./onlooker.ts";
import { Failure, type Process, REFUSED } from "./process.ts";

const STORE_TIMEOUT_MS = 1500;
const AGENT_TIMEOUT_MS = 700;

export function simulatedStore(process: Process, onlooker: Onlooker): PatroniStore {
  const { host, world } = process;
  const { etcd, timeline, random } = world;
  const arrives = () => !host.cutFromStore.on && !etcd.noQuorum.on;
  const ask = <T>(serve: () => T) => process.call({ timeoutMs: STORE_TIMEOUT_MS, arrives, serve });
  let newest: StoreAnswer | undefined;
  return {
    async read(prefix) {
      // An answer that is stale, and yet as new as any that the reader has had, cannot be told from a late one.
      const stale = host.staleReads.on && newest && newest.revision > 8n && random.chance(0.3);
      const revision = stale && newest ? newest.revision - BigInt(random.between(1, 6)) : undefined;
      const { answer } = await process.call<Reading>({
        timeoutMs: STORE_TIMEOUT_MS,
        arrives,
        serve: (issuedAtMs) => ({ answer: etcd.read(prefix, revision), issuedAtMs, servedAtMs: timeline.nowMs }),
        delivered: (reading) => onlooker.read(process, prefix, reading),
        step: prefix === "" ? undefined : "look",
      });
      newest = answer;
      return answer;
    },
    readAt: (prefix, revision) => ask(() => etcd.read(prefix, revision)),
    lease: (id) =>
      ask(() => {
        const remainingMs = etcd.remainingMs(id);
        if (remainingMs === undefined) return undefined;
        return { ttlSeconds: TTL_MS / 1000, remainingSeconds: Math.floor(remainingMs / 1000) };
      }),
    watch(onChange) {
      etcd.watch((key, deleted) => {
        if (!deleted || process.state === "dead" || host.watchSilent.on || host.cutFromStore.on) return;
        process.after(host.requestDelayMs(), () => onChange(key, true));
      });
    },
    voters: async () => [],
    close() {},
  };
}

export function simulatedAgents(process: Process, onlooker: Onlooker): Agents {
  const { host, world } = process;
  const byUrl = new Map(world.shards.flatMap((shard) => shard.agents.map((agent) => [agent.apiUrl, { shard, agent }])));
  const find = (apiUrl: string) => byUrl.get(apiUrl) as NonNullable<ReturnType<typeof byUrl.get>>;
  const ask = <T>(agent: Agent, serve: (issuedAtMs: number) => T, step?: string) =>
    process.call({
      step,
      timeoutMs: AGENT_TIMEOUT_MS,
      arrives: () => host.reaches(agent.server) && agent.state !== "frozen",
      serve(issuedAtMs) {
        if (agent.state === "dead") throw REFUSED;
        return serve(issuedAtMs);
      },
    });
  return {
    status(apiUrl) {
      const { agent } = find(apiUrl);
      return ask(agent, () => agent.status()).catch(() => "silent" as const);
    },
    reinitialize(apiUrl) {
      const { shard, agent } = find(apiUrl);
      const { server } = agent;
      return ask(
        agent,
        (issuedAtMs) => {
          const { holder } = shard;
          if (!holder?.isPrimary || holder === server) throw new Failure("Patroni answered 503");
          onlooker.rebuilding({ process, shard, server, issuedAtMs });
          const rebuild = () => shard.change(server, `is rebuilt by ${host.name}`, () => server.copyFrom(holder));
          // An agent that is slow to begin leaves the node looking as if nobody had asked.
          if (shard.rewinds) return rebuild();
          world.timeline.note(host.name, `orders the rebuild of ${shard.name}/${server.name}`);
          world.timeline.after(world.random.between(1, 8000), () => {
            if (shard.holder === holder && holder.isPrimary && server.up && server.role === "standby") rebuild();
          });
        },
        "rebuild",
      );
    },
    close() {},
  };
}
