import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import type { NodeView } from "../core/snapshot.ts";
import { splitAddress } from "../support/address.ts";
import { withDeadline } from "../support/deadline.ts";
import type { RouterSettings } from "./config.ts";
import type { Located } from "./judge.ts";
import type { Destination } from "./router.ts";

const KEEP_MS = 30_000;
const LOOKUP_MS = 1000;

const lookups = new Map<string, { atMs: number; ips: Promise<string[]> }>();

/** A failed lookup keeps the last answer, so that trouble with DNS does not make a right route look wrong. */
function ipsOf(host: string): Promise<string[]> {
  if (isIP(host) || host === "" || host.startsWith("/")) return Promise.resolve([host]);
  const last = lookups.get(host);
  if (last && performance.now() - last.atMs < KEEP_MS) return last.ips;
  const ips = withDeadline(lookup(host, { all: true }), LOOKUP_MS, "DNS").then(
    (found) => found.map(({ address }) => address),
    () => last?.ips ?? [host],
  );
  lookups.set(host, { atMs: performance.now(), ips });
  return ips;
}

export const addressFor = ({ addresses }: RouterSettings, { address }: NodeView) => addresses[address] ?? address;

/** Finds the node behind each destination. HAProxy lists IP addresses where the manager may list names. */
export function locate(
  settings: RouterSettings,
  destinations: readonly Destination[],
  nodes: readonly NodeView[],
): Promise<Located[]> {
  async function find({ id, address }: Destination): Promise<Pick<Located, "node" | "candidates">> {
    const exact = nodes.find((node) => addressFor(settings, node) === address || node.address === address);
    if (exact) return { node: exact };
    const { host, port } = splitAddress(address);
    const places = nodes.map((node) => splitAddress(addressFor(settings, node)));
    const [wanted = [], ...ips] = await Promise.all([host, ...places.map((place) => place.host)].map(ipsOf));
    const onHost = (index: number) => ips[index]?.some((ip) => wanted.includes(ip));
    const node =
      nodes.find((_, index) => onHost(index) && places[index]?.port === port) ??
      // A server with the member's name, at another port of its host, is the pooler in front of it.
      nodes.find(({ name }, index) => onHost(index) && name === id);
    if (node || !address.endsWith(":0")) return { node };
    // HAProxy shows port 0 for a server with none, and connects to the port that each client came to.
    const candidates = nodes.filter((_, index) => onHost(index));
    return candidates.length > 1 ? { candidates } : { node: candidates[0] };
  }
  return Promise.all(destinations.map(async (each) => ({ ...(await find(each)), ...each })));
}
