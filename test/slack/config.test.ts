import { afterAll, expect, test } from "vitest";
import { Lab, prepareSplitguard } from "../../lab/index.ts";
import { SLACK, Slack } from "../../lab/slack.ts";
import { loadConfig } from "../../src/config/load.ts";
import { clusterConfig } from "./split.ts";

const lab = new Lab();
afterAll(() => lab.stop());

async function load(settings: Record<string, unknown>, botToken = SLACK.botToken) {
  const splitguard = await prepareSplitguard(lab, { config: clusterConfig("a", { a: { address: "127.0.0.1:1" } }) });
  new Slack(await lab.port()).connect(splitguard, "callbacks", settings);
  splitguard.secret("slack-bot", botToken);
  return loadConfig(splitguard.configFile).slack;
}

test("a token saved with a byte-order mark, a space and CRLF is read", async () => {
  expect((await load({}, `\ufeff${SLACK.botToken} \r`))?.bot_token_file.reveal().trim()).toBe(SLACK.botToken);
});

test.each([
  [{ approvers: ["@alice"] }, "expected a Slack member ID"],
  [{ approvers: ["U0A", { user: "U0A", token: "operator" }] }, "listed twice"],
  [{ approvers: [{ user: "U0A", token: "oprator" }] }, "slack.approvers.0.token"],
  [{ approvers: ["U0A"], signing_secret_file: undefined }, "clicks need a way in"],
  [{ channel: undefined }, "slack.channel"],
])("%j is refused with its cause", async (settings, cause) => {
  await expect(load(settings)).rejects.toThrow(cause);
});

test("swapped tokens are named as such, and not printed", async () => {
  const { message } = await load({}, SLACK.appToken).catch((error) => error);
  expect(message).toContain("starts with xoxb-");
  expect(message).not.toContain(SLACK.appToken);
});
