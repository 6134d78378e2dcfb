import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab, startEtcd, startSplitguard } from "../../lab/index.ts";
import { FENCE_SETTINGS, MARKER_SETTING } from "../../src/engines/postgres/fence-settings.ts";
import { panelQueries } from "../dashboards/panels.ts";
import { alerts, metricsIn, read, rules } from "./shipped.ts";

const lab = new Lab();
const runbooks = read("docs/runbooks.md");
const reference = read("docs/metrics.md");
/** A metric is declared in /metrics even while it has no series. */
let served: string[];

beforeAll(async () => {
  const etcd = await startEtcd(lab, { members: 1 });
  const splitguard = await startSplitguard(lab, { etcd, config: { replication: { etcd: etcd.urls } } });
  served = [...(await splitguard.metrics()).text.matchAll(/^# TYPE (\w+)/gm)].map(([, name]) => name);
});
afterAll(() => lab.stop());

const missing = (names: string[], among: string[]) => names.filter((name) => !among.includes(name));

test("docs/metrics.md lists the metrics that are served, and no others", () => {
  expect(missing(served, metricsIn(reference))).toEqual([]);
  expect(missing(metricsIn(reference), served)).toEqual([]);
});

test("every metric in a rule or a panel is served", () => {
  const used = metricsIn([...rules, ...panelQueries].map(({ expr }) => expr).join("\n"));
  expect(used).toContain("pg_is_in_recovery");
  expect(missing(used, served)).toEqual([]);
});

test("docs/metrics.md lists every alert with its severity and delay", () => {
  const listed = [...reference.matchAll(/^\| \[(\w+)\]\S+ \| (\w+) \| ([\w ]+) \|/gm)].map((row) => row.slice(1));
  const actual = Object.values(alerts).map((rule) => [rule.alert, rule.labels.severity, rule.for ?? "at once"]);
  expect(listed.sort()).toEqual(actual.sort());
});

test("every alert points to a runbook entry of its own", () => {
  const entries = [...runbooks.matchAll(/^### (\w+)\n\S/gm)].map(([, name]) => name);
  expect(entries.sort()).toEqual(Object.keys(alerts).sort());
  for (const [name, { annotations }] of Object.entries(alerts))
    expect(annotations.runbook).toBe(`docs/runbooks.md#${name.toLowerCase()}`);
});

test("every page about a fence carries SQL that resets all of the fence's settings", () => {
  for (const name of Object.keys(alerts).filter((alert) => /Fence(?!r|Layer)/.test(alert)))
    for (const setting of [...Object.keys(FENCE_SETTINGS), MARKER_SETTING])
      expect(alerts[name].annotations.undo, name).toContain(`ALTER SYSTEM RESET ${setting};`);
});
