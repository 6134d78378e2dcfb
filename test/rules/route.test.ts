import { load } from "js-yaml";
import { afterAll, expect, test } from "vitest";
import { Lab, program } from "../../lab/index.ts";
import { SHIPPED_ROUTE, SHIPPED_SCRAPE } from "../../lab/shipped-monitoring.ts";
import { alerts, read } from "./shipped.ts";

const lab = new Lab();
afterAll(() => lab.stop());

const TRIGGERS = ["MultiplePrimariesDetected", "WritableWithoutLease"];
const shipped = load(read("alertmanager/alertmanager.yml"));

async function receiversOf(labels: Record<string, string>) {
  const pairs = Object.entries(labels).map(([name, value]) => `${name}=${value}`);
  const { stdout } = await lab.run([
    program("amtool"),
    "config",
    "routes",
    "test",
    `--config.file=${SHIPPED_ROUTE}`,
    ...pairs,
  ]);
  return stdout.trim();
}

test("amtool and promtool accept the shipped configs", async () => {
  await lab.run([program("amtool"), "check-config", SHIPPED_ROUTE]);
  const { stdout } = await lab.run([program("promtool"), "check", "config", SHIPPED_SCRAPE]);
  expect(stdout).toContain("1 rule files found");
  expect(load(read("deploy/prometheus/prometheus.yml")).scrape_configs).toMatchObject([{ honor_labels: true }]);
});

test("critical alerts page, triggers also reach the webhook, and warnings go on to the user's routes", async () => {
  for (const [alertname, { labels }] of Object.entries(alerts)) {
    const expected = TRIGGERS.includes(alertname)
      ? "splitguard,pager"
      : labels.severity === "critical"
        ? "pager"
        : "default";
    expect(await receiversOf({ alertname, cluster: "s", ...labels }), alertname).toBe(expected);
  }
});

test("another team's alert of the same name is left alone", async () => {
  expect(await receiversOf({ alertname: "MultiplePrimariesDetected", severity: "critical" })).toBe("default");
});

test("the route names only alerts that exist, and inhibits no trigger", () => {
  const namesIn = (part: unknown) => JSON.stringify(part).match(/\b[A-Z][a-z]+[A-Z]\w+/g) ?? [];
  expect(Object.keys(alerts)).toEqual(expect.arrayContaining(namesIn(shipped)));
  const targets = namesIn(shipped.inhibit_rules.map(({ target_matchers }) => target_matchers));
  expect(targets.filter((name) => TRIGGERS.includes(name))).toEqual([]);
});
