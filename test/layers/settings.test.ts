import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { loadConfig } from "../../src/config/load.ts";
import { CommandLayer } from "../../src/playbooks/layers/command-layer.ts";
import { judge } from "../../src/playbooks/layers/judge.ts";
import { systemClock } from "../../src/support/clock.ts";
import { EXAMPLES } from "./support.ts";

const lab = new Lab();
afterAll(() => lab.stop());
lab.write("ipmi.pw", "secret");

const BASE =
  "postgres: { monitor: { user: m } }\nclusters: [{ name: c, engine: postgres, nodes: { a: 'db1:5432' } }]\n";
const layersOf = (yaml: string) => loadConfig(lab.write("splitguard.yml", BASE + yaml)).fence_layers;
const entry = (keys: string) => `fence_layers: [{ name: x, undo: [u], ${keys} }]`;

test("the default is sql alone, and every shipped example loads", () => {
  expect(layersOf("")).toEqual(["sql"]);
  for (const name of ["nftables", "ipmi", "aws-security-group"])
    expect(layersOf(readFileSync(join(EXAMPLES, `${name}.yml`), "utf8"))).toHaveLength(2);
});

test.each([
  ["fence_layers: []", "at least one layer"],
  ["fence_layers: [firewall]", "or a map with name, apply and undo"],
  ["fence_layers: [sql, sql]", "the same name"],
  ["fence_layers: [{ name: x, apply: [a] }]", "fence_layers.0.undo"],
  [entry("apply: a --now"), "expected a list"],
  [entry("apply: [a, {host}]"), "put quotes around a placeholder"],
  [entry("apply: ['{node}']"), "the program cannot hold"],
  [entry("apply: [a, '{hots}']"), "{hots} has no value"],
  [entry("apply: [a, '{bmc}'], nodes: { a: { bmc: b }, b: {} }"), "nodes.b: has no value for {bmc}"],
  [entry("apply: [a], values: { v: 'a b' }"), "only letters"],
  [entry("apply: [a], values: { host: h }"), "filled in by splitguard"],
  [entry("apply: [a], verify_output: ok"), "needs a verify command"],
  [entry("apply: [a], timeout: 1h"), "at most 2m"],
  [entry("apply: [a], aply: [b]"), "aply: unknown key"],
])("%s is refused", (yaml, message) => expect(() => layersOf(yaml)).toThrow(message));

const node = (name: string, address: string, member = name) => ({ name, member, address });
const [a, b] = [node("a", "db1:5432"), node("b", "db2:5432")];
const target = (of, nodes = [a, b], atMs = systemClock.nowMs()) => ({
  node: of,
  snapshot: { cluster: "c", atMs, nodes, leadership: { holder: "b", term: "1", trust: "quorum" } },
});
const layer = (keys: string, { unique = true, cluster = {} } = {}) =>
  new CommandLayer(layersOf(entry(keys))[0], cluster, systemClock, () => unique);

test("a node's values are found by cluster and name, address, host, or a name that is unique", () => {
  const keyed = (key: string) => `apply: [p, '{v}'], nodes: { '${key}': { v: found } }`;
  for (const key of ["c/a", "db1:5432", "db1", "a"]) expect(layer(keyed(key)).describe(target(a))).toContain("p found");
  expect(layer(keyed("a"), { unique: false }).describe(target(a))).toContain("list c/a or db1:5432 or db1");
});

test("S4: with two servers under one name, that name picks neither", async () => {
  const twin = node("b@db3:5432", "db3:5432", "b");
  const twins = target(twin, [b, twin]);
  await expect(layer("apply: [p, '{node}']").apply(twins)).rejects.toThrow("two servers carry the name b");
  await expect(layer("apply: [p, '{v}'], nodes: { c/b: { v: 1 } }").apply(twins)).rejects.toThrow("no value for {v}");
});

test("a command that would hit the leader too, or cannot be undone, is never run", async () => {
  const pasted = layer("apply: [p, '{bmc}'], nodes: { a: { bmc: one }, b: { bmc: one } }");
  await expect(pasted.apply(target(a))).rejects.toThrow("the very same command would fence b");
  const odd = node("-a", "db1:5432");
  const byName = layer("apply: [p, '{node}']");
  await expect(byName.apply(target(odd, [odd, b]))).rejects.toThrow("cannot stand for {node}");
  await byName.undo(target(odd, [odd, b]));
});

test("a later layer does not run once its target has taken the lease", async () => {
  const cluster = { look: async () => ({ nodes: [a, b], leadership: { holder: "a", term: "2", trust: "quorum" } }) };
  const late = target(a, [a, b], systemClock.nowMs() - 10_000);
  await expect(layer("apply: [p, '{host}']", { cluster }).apply(late)).rejects.toThrow("has taken the lease");
});

test("no verify command overrules a connection that still answers", () => {
  for (const inside of ["answers", "undecided", { commits: 1, sessions: 0 }, { commits: 0, sessions: 1 }])
    for (const acceptsNew of [true, false])
      expect(judge({ seenBefore: true, acceptsNew, inside, confirmation: {} }).verified).toBe(false);
});
