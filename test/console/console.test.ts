import { readFile } from "node:fs/promises";
import type { Browser, Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { type ConsoleVisit, openConsole, PHONE, startBrowser } from "../../lab/browser.ts";
import { Lab, type Postgres, type Splitguard, startSplitguard, waitFor } from "../../lab/index.ts";
import type { Feed } from "../../src/console/feed.ts";
import {
  acceptsWrites,
  clusterConfig,
  manageByHand,
  ROW_VALUE,
  retire,
  startSplitBrain,
  waitForFence,
  waitForPlan,
} from "../slack/split.ts";

const CLUSTER = `<img src=x id=injected> "shop"/1 #?%`;
const OLD = "<b id=injected>old</b>";

const lab = new Lab();
let old: Postgres;
let promoted: Postgres;
let browser: Browser;
let splitguard: Splitguard;
/** Script errors, breaches of the content security policy, and requests to anywhere else. */
let faults: string[] = [];

beforeAll(async () => {
  [{ old, promoted }, browser] = await Promise.all([startSplitBrain(lab), startBrowser(lab)]);
});
afterEach(async () => {
  for (const context of browser.contexts()) await context.close();
  await retire(splitguard);
  const seen = faults;
  faults = [];
  expect(seen).toEqual([]);
});
afterAll(() => lab.stop());

function visit(options: ConsoleVisit = {}): Promise<Page> {
  const prepare = (page: Page) => {
    page.on("pageerror", ({ message }) => faults.push(message));
    page.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => request.url().includes(splitguard.url) || faults.push(request.url()));
    options.prepare?.(page);
  };
  return openConsole(browser, splitguard, { ...options, prepare });
}

const sees = (page: Page, text: string | RegExp) => page.getByText(text).first().waitFor();
const button = (page: Page, name: string) => page.getByRole("button", { name });
const overflows = (page: Page) => page.evaluate("document.documentElement.scrollWidth > 375");

async function tabTo(page: Page, text: string) {
  await sees(page, text);
  for (let presses = 0; presses < 20; presses++) {
    await page.keyboard.press("Tab");
    if (`${await page.evaluate("document.activeElement.textContent")}`.startsWith(text)) return;
  }
  throw new Error(`Tab never reaches ${text}`);
}

test("a click fences a real split-brain; names stay text; only an operator decides or sees rows", async () => {
  splitguard = await startSplitguard(lab, { config: clusterConfig(CLUSTER, { [OLD]: old, promoted }) });
  const { id } = await waitForPlan(splitguard);
  const viewer = await visit({ token: "a wrong token", route: `/incidents/${id}`, ...PHONE, colorScheme: "dark" });
  await sees(viewer, "Not signed in");
  await viewer.getByLabel("Token").fill(` ${splitguard.tokenFor("viewer")} `);
  await button(viewer, "Sign in").click();
  await sees(viewer, "Your token may only view");
  expect(await button(viewer, "Approve").count()).toBe(0);
  expect(await overflows(viewer)).toBe(false);

  const page = await visit({ token: splitguard.tokenFor("operator") });
  await sees(page, "Split-brain in 1 of 1 shard");
  await page.getByRole("row").getByRole("link", { name: CLUSTER }).click();
  await sees(page, "Writer to fence");
  expect(await page.locator("#injected").count()).toBe(0);
  await page.getByRole("link", { name: id }).click();
  await sees(page, "3 commits since the fork");
  await button(page, `Approve: fence ${OLD}`).click();
  expect(await page.locator("#injected").count()).toBe(0);
  expect(await acceptsWrites(old)).toBe(true);
  await button(page, "Yes, fence").click();
  await sees(page, `Fenced ${OLD} as a person decided, and verified it`);
  expect([await acceptsWrites(old), await acceptsWrites(promoted)]).toEqual([false, true]);
  expect((await waitForFence(splitguard)).events).toContainEqual(
    expect.objectContaining({ kind: "approved", actor: "operator" }),
  );

  await sees(page, ROW_VALUE);
  await sees(viewer, "Only an operator may see the rows");
  expect(await viewer.content()).not.toContain(ROW_VALUE);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download rows.jsonl").click()]);
  expect((await readFile(await download.path(), "utf8")).trim().split("\n")).toHaveLength(3);
  await page.getByRole("link", { name: "Read the report" }).click();
  const report = page.frameLocator("iframe");
  await report.getByText(ROW_VALUE).first().waitFor();
  expect(await report.locator("#injected").count()).toBe(0);

  await splitguard.reload({ tokens: [] });
  await viewer.getByLabel("Token").waitFor();
});

test("E10, by keyboard alone: a question is withdrawn when leadership changes, and the new plan fences", async () => {
  const manager = await manageByHand(lab, { old, promoted }, "promoted");
  splitguard = await startSplitguard(lab, { etcd: manager.etcd, config: { mode: "approve" } });
  const page = await visit({ route: "/shards/shop" });
  await sees(page, "promoted holds the lease");
  const secondsLeft = async () => Number(await page.getByRole("progressbar").getAttribute("value"));
  const before = await secondsLeft();
  await waitFor("the lease to count down", async () => (await secondsLeft()) < before - 1);

  await page.goto(`${splitguard.url}/#/`);
  await tabTo(page, "Review: fence old");
  await page.keyboard.press("Enter");
  await tabTo(page, "Approve: fence old");
  await page.keyboard.press("Enter");
  await page.locator("dialog button:focus", { hasText: "Cancel" }).waitFor();
  const { plan } = await waitForPlan(splitguard);
  await manager.newTerm();
  await sees(page, "The plan changed while you were deciding");
  expect(await page.getByRole("dialog").count()).toBe(0);
  expect(await acceptsWrites(old)).toBe(true);

  const next = await waitForPlan(splitguard, ({ id }) => id !== plan?.id);
  await sees(page, `Plan ${next.plan?.id}, expires`);
  await tabTo(page, "Approve: fence old");
  await page.keyboard.press("Enter");
  await tabTo(page, "Yes, fence old");
  await page.keyboard.press("Enter");
  await waitForFence(splitguard);
  expect(await acceptsWrites(old)).toBe(false);
});

test("among 1,000 shards the broken one is first, on a phone too; at rest the feed is a 304; an outage shows", async () => {
  const silent = { address: `127.0.0.1:${await lab.port()}` };
  const others = Array.from({ length: 999 }, (_, number) => clusterConfig(`shard_${number}`, { silent }).clusters);
  const clusters = [...clusterConfig("zebra", { old, promoted }).clusters, ...others.flat()];
  splitguard = await startSplitguard(lab, {
    config: { mode: "approve", probe_interval: "2s", clusters },
  });
  const page = await visit(PHONE);
  await sees(page, "Split-brain in 1 of 1,000 shards");
  const names = () => page.locator("tbody th").allTextContents();
  expect((await names()).slice(0, 4)).toEqual(["zebra", "shard_0", "shard_1", "shard_2"]);
  expect(await overflows(page)).toBe(false);
  await button(page, "Show more (900 left)").click();
  await button(page, "Show more (800 left)").waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("_987");
  await expect.poll(names, { timeout: 30_000 }).toEqual(["shard_987"]);
  await page.waitForResponse((response) => response.url().endsWith("/feed") && response.status() === 304);
  expect((await splitguard.api<Feed>("/api/v1/console/feed")).json.shards).toHaveLength(1000);

  await page.context().setOffline(true);
  await sees(page, "splitguard does not answer. This is how things stood at");
  await page.context().setOffline(false);
  await sees(page, "Live");
});

test("the page holds no data, allows no other origin, and needs a role; the audit is worst first", async () => {
  splitguard = await startSplitguard(lab, { config: clusterConfig("shop", { promoted }) });
  const { headers } = await fetch(splitguard.url);
  expect(headers.get("content-security-policy")).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
  expect(headers.get("content-security-policy")).not.toMatch(/unsafe|\*|http/);
  for (const path of ["/api/v1/console/feed", "/api/v1/console/incidents"]) {
    const statusFor = async (token: string | null) => (await splitguard.api(path, { token })).status;
    const tokens = [null, splitguard.tokenFor("webhook"), splitguard.tokenFor("viewer")];
    expect(await Promise.all(tokens.map(statusFor))).toEqual([401, 403, 200]);
  }
  const page = await visit();
  await sees(page, "Every shard is healthy");
  expect(await page.context().cookies()).toEqual([]);
  const finding = (severity: string, more = {}) => ({
    check: `is-${severity}`,
    severity,
    subject: OLD,
    message: "m",
    fix: "Raise ttl.",
    values: {},
    ...more,
  });
  const findings = [
    finding("ok"),
    finding("critical", { check: "is-waived", waived: { reason: "a lab", until: "2030-01-31" } }),
    finding("critical"),
  ];
  await page.route("**/api/v1/audit", (route) => route.fulfill({ json: { findings } }));
  await page.getByRole("link", { name: "Audit" }).click();
  await sees(page, "Fix: Raise ttl.");
  await sees(page, "Waived until 2030-01-31: a lab");
  expect(await page.locator("tbody th").allTextContents()).toEqual(["is-critical", "is-waived", "is-ok"]);
  expect(await page.locator("#injected").count()).toBe(0);
  await button(page, "Sign out").click();
  await page.getByLabel("Token").waitFor();
  expect(await page.evaluate("sessionStorage.length + localStorage.length")).toBe(0);
});
