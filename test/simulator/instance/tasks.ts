import type { TaskInput, TaskName } from "../../../src/playbooks/reconcile/tasks.ts";
import { commitsOnlyIn, type Log, type Server } from "../world/server.ts";
import type { Onlooker } from "./onlooker.ts";
import { Failure, type Process } from "./process.ts";

/** By data folder, which is all that a task is told of its parent. */
const parents = new Map<string, { process: Process; onlooker: Onlooker; lostByBundle: Map<string, number> }>();

/** Returns the data folder for the process's config. */
export function adoptTasks(process: Process, onlooker: Onlooker): string {
  const folder = process.world.random.hex();
  parents.set(folder, { process, onlooker, lostByBundle: new Map() });
  process.cleanups.add(() => parents.delete(folder));
  return folder;
}

/** In the bundle, this takes the place of the function that runs the reconcile playbook's work in a child process. */
export async function inChild<Name extends TaskName>(name: Name, input: TaskInput<Name>, signal: AbortSignal) {
  const bundleDir = "bundleDir" in input ? input.bundleDir : input.outDir;
  const parent = parents.get(bundleDir.split("/")[0] ?? "");
  if (!parent) throw new Failure("its parent is gone");
  const { process, onlooker, lostByBundle } = parent;
  const copy = "loser" in input ? startCopy(process, input as TaskInput<"preserve">) : undefined;
  await process.work(process.world.random.between(5, name === "preserve" ? 900 : 100));
  signal.throwIfAborted();
  if (name === "recover") {
    // Every lost commit is in conflict, so that no replay is offered.
    const lost = lostByBundle.get(bundleDir) ?? 0;
    const counts = { total: lost, conflict: lost, clean: 0, same: 0, held: 0, unchecked: 0 };
    return { transactions: counts, rows: counts, gaps: [], gap_count: 0 };
  }
  if (!copy) return undefined;
  const { log, lost, preserved } = copy();
  lostByBundle.set(bundleDir, lost);
  onlooker.copied(log);
  return preserved;
}

/** The copy is of the log as it is now, and is good only if the server is left alone until it ends. */
function startCopy({ host, world }: Process, { cluster, loser, survivor }: TaskInput<"preserve">) {
  const shard = world.shard(cluster);
  const serverOf = ({ host, port }: typeof loser) => shard.addresses.get(`${host}:${port}`) as Server;
  const [node, other] = [serverOf(loser), serverOf(survivor)];
  shard.advance();
  const log: Log = { branches: node.branches, position: node.position };
  const { boots } = node;
  const provisional = other.role === "standby" || (node.role === "primary" && !node.gated);
  return () => {
    if (host.copyFails.on) throw new Failure("no space left for the evidence");
    if (node.boots !== boots || ![node, other].every((server) => server.up && host.reaches(server)))
      throw new Failure("the connection was lost");
    const lost = commitsOnlyIn(log, other);
    const commits = { [loser.node]: lost, [survivor.node]: commitsOnlyIn(other, log) };
    const fork = lost > 0 ? String(log.position - lost) : undefined;
    return { log, lost, preserved: { fork, commits, gaps: [], bytes: log.position, provisional } };
  };
}
