import type { NodeView, Snapshot } from "../../core/snapshot.ts";
import { splitAddress } from "../../support/address.ts";
import { fillPlaceholders, type PlaceholderValues, placeholdersOf } from "../../support/placeholders.ts";
import type { CommandLayerSettings } from "./config.ts";

/** Whether a member's bare name means one host only, among all the nodes that a layer covers. */
export type NameCheck = (member: string) => boolean;

/** What a layer's placeholders stand for on one node. Throws unless all three commands can be formed. */
export function valuesFor(
  settings: CommandLayerSettings,
  { cluster, nodes }: Snapshot,
  node: NodeView,
  isUnique: NameCheck,
): PlaceholderValues {
  const { host, port } = splitAddress(node.address);
  const commands = [settings.apply, settings.undo, settings.verify ?? []];
  // With two servers under one member name, that name may lead to the rightful one.
  const twinned = nodes.some((other) => other.member === node.member && other.address !== node.address);
  if (twinned && placeholdersOf(commands.flat()).includes("node"))
    throw new Error(`two servers carry the name ${node.member}, so {node} does not say which is meant`);

  const byName = twinned ? [] : [`${cluster}/${node.member}`];
  const listed = (key: string) => Object.hasOwn(settings.nodes, key);
  const bare = !twinned && listed(node.member) && isUnique(node.member) ? [node.member] : [];
  const keys = [...byName, node.address, host, ...bare];
  const key = keys.find(listed);
  const own = key === undefined ? {} : settings.nodes[key];
  const values = { ...settings.values, ...own, cluster, node: node.member, host, port: String(port) };
  const missing = placeholdersOf(commands.flat()).find((name) => !Object.hasOwn(values, name));
  if (missing) throw new Error(`there is no value for {${missing}}: list ${keys.join(" or ")} under the layer's nodes`);
  for (const command of commands) fillPlaceholders(command, values);
  return values;
}
