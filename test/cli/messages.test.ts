import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab, prepareSplitguard, type Splitguard, startPostgres } from "../../lab/index.ts";
import { renderCase, renderIncident, renderIncidents } from "../../src/cli/render-incident.ts";
import { incidentView } from "../../src/http/views.ts";
import { AT, incidentWith } from "../slack/incident.ts";
import { clusterConfig } from "../slack/split.ts";

const VERIFIED = { status: "verified", verified_by: "sql", automatic: true, started_at: AT, layers: ["sql"] };

const lab = new Lab();
let splitguard: Splitguard;

beforeAll(async () => {
  splitguard = await prepareSplitguard(lab, { config: clusterConfig("shop", { a: await startPostgres(lab) }) });
});
afterAll(() => lab.stop());

test.each([
  [["incidents"], "Start splitguard serve"],
  [["incidents", "--url", "localhost:10432"], "--url: expected an http://"],
  [["incidents", "--limit", "all"], "--limit: expected a whole number"],
  [["incidents", "--token-file", "."], "it is a folder"],
  [["provision"], "needs --all"],
  [["provision", "--all"], "Put the password of postgres in PGPASSWORD"],
])("the mistake %j is answered with its remedy", async (args, remedy) => {
  expect(await splitguard.cli(...args)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(remedy) });
});

test("recover looks for the bundle in an incident's folder", async () => {
  const bundle = lab.mkdir("incident/bundle");
  const { stderr } = await splitguard.cli("recover", join(bundle, ".."), "--out", lab.mkdir("out"));
  expect(stderr).toContain(bundle);
});

test("a waiting plan comes with the command that approves it", () => {
  const waiting = incidentView(incidentWith("db"));
  for (const text of [renderIncident(waiting), renderIncidents([waiting])])
    expect(text).toContain(`To fence db in db: splitguard approve ${waiting.id}`);
  expect(renderIncidents([{ ...waiting, plan: undefined }])).not.toContain("approve");
});

test("an incident that waits for a replay says that its node is fenced, and leaves the fence's guards out", () => {
  const waiting = incidentWith("db");
  expect(renderCase(incidentView(waiting))).toMatch(/has not fenced db.*quorum/s);
  const replaying = { ...waiting, fence: VERIFIED, plan: { ...waiting.plan, kind: "replay" } };
  const text = renderCase(incidentView(replaying));
  expect(text).toContain("Fenced db automatically, and verified it");
  expect(text).not.toContain("quorum");
});

test("a fence that was breached and waits to be set again does not read as verified", () => {
  const text = renderCase(incidentView(incidentWith("db", { fence: VERIFIED })));
  expect(text).toContain("The fence on db no longer holds");
  expect(text).not.toContain("verified it");
});

test("a loss names no folder when there is none, and is a lower bound when there are gaps", () => {
  const lost = { transactions: 0, rows: 0, conflicts: 0, held: 0 };
  const text = (gaps) =>
    renderCase(incidentView(incidentWith("db", { reconciliation: { evidence: "verified", lost, gaps } })));
  expect(text([])).toContain("Lost: 0 transactions, 0 rows (0 in conflict, 0 held)\n");
  expect(text(["rewound"])).toContain("Lost: incomplete, at least 0 transactions");
});
