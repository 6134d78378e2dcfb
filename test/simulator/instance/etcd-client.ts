import type { EtcdReply } from "../../../src/etcd/client.ts";
import type { ReplicaPorts } from "../../../src/replication/ports.ts";
import { type KeyRange, Refusal } from "../world/gateway.ts";
import type { Onlooker } from "./onlooker.ts";
import { Failure, type Process, REFUSED, TIMED_OUT } from "./process.ts";

const RECONNECT_MS = 500;

/** One process's connection to the etcd that the instances share. */
export function simulatedEtcd(process: Process, onlooker: Onlooker): ReplicaPorts["etcd"] {
  const { host, world } = process;
  const { commons, gateway, timeline, random } = world;
  const lost = () => host.lossy.on && random.chance(0.2);
  let resetsHeard = commons.resets;
  let closed = false;

  const serve = (path: string, body: unknown) => {
    if (commons.stopped.on) throw REFUSED;
    try {
      return gateway.serve(path, body);
    } catch (error) {
      throw error instanceof Refusal ? new Failure(error.message) : error;
    }
  };
  const serveLate = (path: string, body: unknown) => {
    const { resets } = commons;
    timeline.after(random.between(1500, 3000), () => {
      try {
        if (host.reachesCommons && resets === commons.resets) serve(path, body);
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
      }
    });
  };

  async function call<Reply>(path: string, body: unknown, timeoutMs: number, step?: string) {
    if (closed) throw REFUSED;
    const dueAtMs = timeline.nowMs + timeoutMs;
    const arrives = () => {
      if (!host.reachesCommons) return commons.stopped.on;
      if (!lost()) return true;
      // It is held up on its way, and takes effect after its sender has given up.
      if (random.chance(0.5)) serveLate(path, body);
      return false;
    };
    const reply = await process
      .call({ timeoutMs, step, arrives, returns: () => !lost(), serve: () => serve(path, body) })
      .catch((error) => {
        onlooker.cutOff(process);
        throw error;
      });
    if (resetsHeard !== commons.resets) onlooker.cutOff(process);
    resetsHeard = commons.resets;
    // After a pause, the deadline's timer may run before the socket is read.
    if (timeline.nowMs > dueAtMs + 1 && random.chance(0.5)) throw TIMED_OUT;
    return reply as Reply & EtcdReply;
  }

  return {
    endpoints: ["etcd"],
    read: call,
    write: (path, body, timeoutMs) => call(path, body, timeoutMs, path === "kv/txn" ? "share" : undefined),
    async watchAt(_endpoint, range, onEvents) {
      let arrivesAtMs = 0;
      let { resets } = commons;
      const send = (events: Parameters<typeof onEvents>[0], delayMs: number) => {
        arrivesAtMs = Math.max(arrivesAtMs, timeline.nowMs + delayMs);
        process.after(arrivesAtMs - timeline.nowMs, () => closed || onEvents(events));
      };
      gateway.watch(range as KeyRange, (events) => {
        if (process.state === "dead" || !host.reachesCommons || host.watchSilent.on || lost()) return;
        if (resets !== commons.resets) send([], random.between(0, RECONNECT_MS));
        resets = commons.resets;
        send(events, host.requestDelayMs() + host.answerDelayMs());
      });
    },
    close() {
      closed = true;
    },
  };
}
