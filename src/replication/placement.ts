import { createHash } from "node:crypto";

/** Instances in the order in which they should take a cluster. One that joins or leaves moves only its own share. */
export function rankInstances(cluster: string, instances: readonly string[]): string[] {
  const weight = (instance: string) =>
    createHash("sha256")
      .update(JSON.stringify([cluster, instance]))
      .digest()
      .readUInt32BE();
  return instances
    .map((instance) => ({ instance, weight: weight(instance) }))
    .sort((a, b) => b.weight - a.weight)
    .map(({ instance }) => instance);
}
