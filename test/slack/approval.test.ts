import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { pipeline } from "node:stream";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { Lab, type Postgres, prepareSplitguard, type Splitguard, type Tree, waitFor } from "../../lab/index.ts";
import { SLACK, type Slack, startSlack } from "../../lab/slack.ts";
import { buttonsOf, markupOf, wordsOf } from "../../lab/slack-limits.ts";
import type { IncidentView } from "../../src/http/views.ts";
import {
  acceptsWrites,
  clusterConfig,
  manageByHand,
  ROW_VALUE,
  retire,
  startSplitBrain,
  waitForFence,
  waitForPlan,
} from "./split.ts";

const [FIRST, SECOND, STRANGER] = ["U0FIRST", "U0SECOND", "U0STRANGER"];
const CLUSTER = `<!channel> *shop* & "co"`;
const OLD = "<@U0SECOND> `old`";

const lab = new Lab();
let old: Postgres;
let promoted: Postgres;
let slack: Slack;
let splitguard: Splitguard;

beforeAll(async () => {
  ({ old, promoted } = await startSplitBrain(lab));
});
afterEach(async () => {
  slack.weather = "fine";
  await retire(splitguard);
  expect(slack.violations).toEqual([]);
  expect(slack.calls.map(({ body }) => body).join()).not.toContain(ROW_VALUE);
  for (const secret of [SLACK.botToken, SLACK.appToken, SLACK.signingSecret]) {
    expect(splitguard.log()).not.toContain(secret);
  }
});
afterAll(() => lab.stop());

async function prepare(by: "callbacks" | "socket", config: Tree = {}) {
  slack = await startSlack(lab);
  splitguard = await prepareSplitguard(lab, { config: clusterConfig(CLUSTER, { [OLD]: old, promoted }) });
  slack.connect(splitguard, by, { approvers: [{ user: FIRST, token: "operator" }, SECOND] });
  splitguard.configure(config);
}

async function start(by: "callbacks" | "socket", config: Tree = {}) {
  await prepare(by, config);
  await splitguard.start();
  return posted(await waitForPlan(splitguard));
}

async function posted(incident: IncidentView) {
  return { incident, message: await waitFor("the message", () => slack.about(incident.id)[0]) };
}

const whisperTo = (user: string, words: string) =>
  waitFor(`"${words}"`, () => slack.whispers.find((each) => each.user === user && wordsOf(each).includes(words)));
const eventsOf = async (kind: string) =>
  (await splitguard.incidents<IncidentView>()).flatMap(({ events }) => events).filter((event) => event.kind === kind);
const approveByToken = ({ id, plan }: IncidentView, token = splitguard.tokenFor("operator")) =>
  splitguard.api(`/api/v1/incidents/${id}/approve`, { json: { plan: plan?.id }, token });

test("E10: a signed click by an approver fences once and updates the message; no other click does anything", async () => {
  const { incident, message } = await start("callbacks", {
    external_url: "https://splitguard.example.com",
  });
  for (const shown of [CLUSTER, `Approve: fence ${OLD}`, "timeline 1", "timeline 2", "⚠ quorum", "only a suggestion"]) {
    expect(wordsOf(message)).toContain(shown);
  }
  for (const step of incident.plan?.steps ?? ["a plan"]) expect(wordsOf(message)).toContain(step);
  await waitFor("the commits of both sides", () => /3 commits since the fork.*18 commits/s.test(wordsOf(message)));

  const click = slack.press(message, "approve", FIRST);
  expect(await slack.callBack(splitguard, click, { secret: "another secret" })).toBe(401);
  expect(await slack.callBack(splitguard, click, { ageSeconds: 360 })).toBe(401);
  expect((await splitguard.api("/slack/actions", { json: click })).status).toBe(401);
  expect(await slack.callBack(splitguard, slack.press(message, "console", FIRST))).toBe(200);
  expect(await slack.callBack(splitguard, slack.press(message, "approve", STRANGER))).toBe(200);
  await whisperTo(STRANGER, "is not listed");
  expect(await eventsOf("approved")).toEqual([]);
  expect(await acceptsWrites(old)).toBe(true);

  expect(await Promise.all([1, 2].map(() => slack.callBack(splitguard, click)))).toEqual([200, 200]);
  await waitForFence(splitguard);
  expect([await acceptsWrites(old), await acceptsWrites(promoted)]).toEqual([false, true]);
  await whisperTo(FIRST, "is not waiting");
  expect(await eventsOf("approved")).toMatchObject([{ actor: `slack:${FIRST}` }]);
  expect(await eventsOf("fence-started")).toHaveLength(1);

  await waitFor("the lost rows", () => wordsOf(message).includes("Lost: 3 rows"));
  expect(wordsOf(message)).toContain(`Fenced ${OLD} as a person decided, and verified it`);
  expect(buttonsOf(message).map(({ text }) => text.text)).not.toContain(`Approve: fence ${OLD}`);
  await splitguard.waitForMetric("splitguard_slack_backlog", {}, 0);
  const [verified] = await eventsOf("fence-verified");
  expect(slack.thread(message).map(wordsOf).join()).toContain(verified?.message);
  expect(slack.about(incident.id)).toHaveLength(1);
  expect(slack.messages.flatMap(markupOf).join()).not.toMatch(/<!channel>|<@U0SECOND>/);
});

test("two approvers: one person counts once through Slack and a token, and a restart loses nothing", async () => {
  const { incident, message } = await start("callbacks", { approvals: { required: { fence: 2 } } });
  const secondClick = slack.press(message, "approve", SECOND);
  await slack.callBack(splitguard, slack.press(message, "approve", FIRST));
  await whisperTo(FIRST, "1 of 2 approvals");
  expect(await approveByToken(incident)).toMatchObject({
    status: 409,
    text: expect.stringContaining("another person"),
  });
  await waitFor("the count in the message", () => wordsOf(message).includes("1 of 2 approvals"));

  await splitguard.stop();
  await splitguard.start();
  expect(await acceptsWrites(old)).toBe(true);
  await slack.callBack(splitguard, secondClick);
  const { plan } = await waitForFence(splitguard);
  expect(plan?.approvals.map(({ actor }) => actor)).toEqual([`slack:${FIRST}`, `slack:${SECOND}`]);
  await waitFor("the update", () => wordsOf(message).includes("and verified it"));
  expect(slack.about(incident.id)).toHaveLength(1);
  expect(slack.thread(message).map(wordsOf).join().split(incident.verdict.summary)).toHaveLength(2);
});

test("Socket Mode, through a proxy: it reconnects through an outage, and a click fences", async () => {
  let tunnels = 0;
  const proxy = createServer().on("connect", (_request, client) => {
    tunnels++;
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(client, connect(slack.port, "127.0.0.1"), client, () => {});
  });
  const port = await lab.port();
  await once(proxy.listen(port, "127.0.0.1"), "listening");
  lab.defer(() => proxy.close());
  const { message } = await start("socket", { slack: { proxy_url: `http://127.0.0.1:${port}` } });
  await splitguard.waitForMetric("splitguard_slack_socket_connected", {}, 1);
  const click = slack.press(message, "approve", SECOND);
  expect(await slack.callBack(splitguard, click)).toBe(404);

  slack.weather = "down";
  slack.recycleSockets();
  const failedOpen = ({ method, weather }: Slack["calls"][0]) => method.startsWith("apps.") && weather === "down";
  await waitFor("a failed reconnection", () => slack.calls.some(failedOpen));
  await splitguard.waitForMetric("splitguard_slack_socket_connected", {}, 0);
  slack.weather = "fine";
  await slack.push(click);
  await waitForFence(splitguard);
  expect(await acceptsWrites(old)).toBe(false);
  await waitFor("the update", () => wordsOf(message).includes("and verified it"));
  expect(tunnels).toBeGreaterThanOrEqual(3);
});

test.each(["slow", "down", "rate-limited"] as const)(
  "Slack being %s does not hold up a fence, and the message arrives later",
  async (weather) => {
    await prepare("callbacks");
    slack.weather = weather;
    await splitguard.start();
    const incident = await waitForPlan(splitguard);
    const posts = () => slack.calls.filter(({ method }) => method === "chat.postMessage");
    await waitFor("an attempt to post", () => posts().length > 0);
    await approveByToken(incident);
    await waitForFence(splitguard);
    expect(await acceptsWrites(old)).toBe(false);
    expect(slack.messages).toEqual([]);
    if (weather === "slow") expect(posts()).toHaveLength(1);
    else await splitguard.waitForMetric("splitguard_slack_up", {}, 0);
    if (weather === "down") await splitguard.restart();

    slack.weather = "fine";
    const { message } = await posted(incident);
    expect(wordsOf(message)).toContain("and verified it");
    await splitguard.waitForMetric("splitguard_slack_up", {}, 1);
    const [refused = 0, retried = 0] = posts().map(({ atMs }) => atMs);
    if (weather === "rate-limited") expect(Math.round((retried - refused) / 1000)).toBeGreaterThanOrEqual(2);
  },
);

test("E10: a click after leadership changed, after expiry, or by a removed approver does nothing; Reject holds", async () => {
  const { etcd, newTerm } = await manageByHand(lab, { old, promoted }, "promoted");
  const { incident, message } = await start("callbacks", { clusters: undefined, patroni: { etcd: etcd.urls } });
  expect(wordsOf(message)).toContain("promoted leads: it holds the lease");
  const nextPlan = (after: IncidentView) => waitForPlan(splitguard, ({ id }) => id !== after.plan?.id);
  const shown = ({ plan }: IncidentView) =>
    waitFor("the new plan's buttons", () => buttonsOf(message)[0]?.value?.endsWith(` ${plan?.id}`));

  const clickOfOldTerm = slack.press(message, "approve", FIRST);
  await splitguard.reload({ approvals: { expire_after: "2s" } });
  await newTerm();
  const shortLived = await nextPlan(incident);
  await splitguard.reload({ approvals: { expire_after: "30m" } });
  await slack.callBack(splitguard, clickOfOldTerm);
  await whisperTo(FIRST, `plan ${incident.plan?.id} is not the current plan`);

  const lasting = await waitForPlan(splitguard, ({ expires_at }) => Date.parse(expires_at) > Date.now() + 60_000);
  const lateAction = { action_id: "approve", value: `${incident.id} ${shortLived.plan?.id}` };
  await slack.callBack(splitguard, { ...clickOfOldTerm, actions: [lateAction] });
  await whisperTo(FIRST, `plan ${shortLived.plan?.id} is not the current plan`);
  await shown(lasting);
  await waitFor("the new question in the channel", () => slack.thread(message).some(({ broadcast }) => broadcast));

  await splitguard.reload({ slack: { approvers: [SECOND] } });
  await slack.callBack(splitguard, slack.press(message, "approve", FIRST));
  await whisperTo(FIRST, "is not listed");
  await slack.callBack(splitguard, slack.press(message, "reject", SECOND));
  await waitFor("the update", () => wordsOf(message).includes("Fence rejected:"));
  expect(await eventsOf("approved")).toEqual([]);
  expect(await acceptsWrites(old)).toBe(true);
});
