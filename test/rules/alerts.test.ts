import { dump } from "js-yaml";
import { afterAll, expect, test } from "vitest";
import { Lab, program } from "../../lab/index.ts";
import { CASES, LOOKALIKES, SPLIT_BRAINS } from "./cases.ts";
import { alerts, rules } from "./shipped.ts";

const lab = new Lab();
afterAll(() => lab.stop());

interface Check {
  series: string[];
  minutes: number;
  expr: string;
  /** The one value of `expr`, or none. */
  value?: number;
  overrides?: Record<string, string>[];
}

function inputOf(line: string, minutes: number, override: Record<string, string>) {
  const [, name, labels = "", values] = line.match(/^(\w+)(?:\{(.*)\})? (.+)$/);
  const own = Object.fromEntries(
    labels
      .split(",")
      .filter(Boolean)
      .map((pair) => pair.split("=")),
  );
  const all = { cluster: "s", instance: "one", job: "splitguard", ...override, ...own };
  const selector = Object.entries(all).map(([label, value]) => `${label}="${value}"`);
  return {
    series: `${/^(up|pg_)/.test(name) ? "" : "splitguard_"}${name}{${selector}}`,
    values: /(^| )-?\d+$/.test(values) ? `${values}+0x${Math.ceil(minutes * 4)}` : values,
  };
}

/** Loads only the alerts that the checks name, if they name any: hours of all the others take long. */
async function promtool(...checks: Check[]) {
  const name = checks[0].expr.match(/alertname="(\w+)"/)?.[1];
  const wanted = rules.filter(({ alert }) => !name || !alert || alert === name);
  const ruleFile = lab.write(lab.uniqueName("rules"), dump({ groups: [{ name: "shipped", rules: wanted }] }));
  const tests = checks.map(({ series, minutes, expr, value, overrides = [{}] }) => ({
    interval: "15s",
    input_series: overrides.flatMap((override) => series.map((line) => inputOf(line, minutes, override))),
    promql_expr_test: [
      { expr, eval_time: `${minutes * 60}s`, exp_samples: value === undefined ? [] : [{ labels: "{}", value }] },
    ],
  }));
  const file = lab.write(
    lab.uniqueName("rules-test"),
    dump({ rule_files: [ruleFile], evaluation_interval: "15s", tests }),
  );
  const { exitCode, stdout, stderr } = await lab.run([program("promtool"), "test", "rules", file], { reject: false });
  expect(exitCode, `${stdout}${stderr}`).toBe(0);
}

const firing = (matchers: string) => `count(ALERTS{alertstate="firing",${matchers}})`;
const everFired = (matchers: string) => `last_over_time(ALERTS{alertstate="firing",${matchers}}[1d])`;

test("every alert has a case that fires and one that does not", () => {
  expect(Object.keys(CASES).sort()).toEqual(Object.keys(alerts).sort());
});

test.each(Object.entries(CASES))("%s fires once, and not on its near miss", (name, { fires, after, quiet }) => {
  const alert = `alertname="${name}"`;
  // N9: a second instance adds no alert, unless the alert is about an instance.
  const overrides = alerts[name].annotations.summary.includes("$labels.instance") ? [{}] : [{}, { instance: "two" }];
  return promtool(
    { series: fires, minutes: after, expr: firing(alert), value: 1, overrides },
    { series: quiet, minutes: after + 7, expr: everFired(alert) },
  );
});

test.each(Object.entries(SPLIT_BRAINS))("two primaries are detected %s", (_, series) =>
  promtool(
    { series, minutes: 0.25, expr: firing('alertname="MultiplePrimariesDetected"'), value: 1 },
    { series, minutes: 0.25, expr: `max(${alerts.MultiplePrimariesDetected.expr})`, value: 2 },
  ),
);

test.each(Object.entries(LOOKALIKES))("nothing pages for %s", (_, series) =>
  promtool({ series: [...series, "up 1"], minutes: 10, expr: everFired('severity="critical"') }),
);

test("SplitguardDown fires when the job has no target left", () =>
  promtool({ series: ["up 1 stale"], minutes: 2, expr: firing('alertname="SplitguardDown"'), value: 1 }));
