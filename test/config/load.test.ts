import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { inspect } from "node:util";
import { afterAll, expect, test } from "vitest";
import { settingsFor } from "../../src/config/clusters.ts";
import { loadConfig } from "../../src/config/load.ts";

const dir = mkdtempSync(join(tmpdir(), "splitguard-config-"));
afterAll(() => rmSync(dir, { recursive: true }));
const SECRET = "hunter2";
writeFileSync(join(dir, "pw"), `\uFEFF${SECRET} \r\n`);

const BASE = "postgres:\n  monitor: { user: m, password_file: pw }\npatroni:\n  etcd: [http://127.0.0.1:2379]\n";
function load(text) {
  writeFileSync(join(dir, "c.yml"), text);
  return loadConfig(join(dir, "c.yml"));
}

test("the defaults are safe, and paths start at the file", () => {
  const config = load(BASE);
  expect(config).toMatchObject({ listen: "127.0.0.1:10432", probe_interval: 250, data_dir: join(dir, "data") });
  expect(config.patroni[0].namespace).toBe("/service/");
  expect(settingsFor(load(`${BASE}mode: auto\n`), "x", "postgres").mode).toBe("observe");
});

test("a secret keeps its spaces, loses its line end and is never printed", () => {
  const config = load(BASE);
  expect(config.postgres.monitor.password_file.reveal()).toBe(`${SECRET} `);
  expect(JSON.stringify(config) + inspect(config, { depth: 9, showHidden: true })).not.toContain(SECRET);
});

test("blank lines after a secret are not part of it", () => {
  writeFileSync(join(dir, "padded"), `${SECRET}\n   \n\t\n`);
  expect(load(BASE.replace(": pw", ": padded")).postgres.monitor.password_file.reveal()).toBe(SECRET);
});

test("double braces in a command's word are no template", () => {
  const layer = `fence_layers:\n  - { name: x, apply: [a, "{{name}}"], undo: [b] }\n`;
  expect(load(BASE + layer).fence_layers).toHaveLength(1);
});

test.each([
  ["CRLF and a byte-order mark", `\uFEFF${BASE.replaceAll("\n", "\r\n")}`],
  ["empty sections", `${BASE}clusters:\ntokens:\n  # none yet\n`],
  [
    "endpoints as one string, one of them twice",
    BASE.replace(/\[.*\]/, "http://127.0.0.1:2379/, http://127.0.0.1:2379"),
  ],
  ["a namespace with stray slashes", `${BASE}  namespace: //service\n`],
  ["a merge key", BASE.replace("{ user: m,", "{ <<: { user: m },")],
])("%s read as the clean file does", (_form, text) => {
  expect(load(text)).toEqual(load(BASE));
});

test("a cluster overrides mode and logins key by key", () => {
  const config = load(`${BASE}clusters:\n  - { name: x, mode: auto, postgres: { fencer: { user: f } } }\n`);
  expect(settingsFor(config, "x", "postgres")).toMatchObject({
    mode: "auto",
    logins: { monitor: { user: "m" }, evidence: { user: "f" } },
  });
  expect(settingsFor(config, "y", "postgres").mode).toBe("observe");
});

test.each([
  [`${BASE}probe_intervall: 1s\n`, "probe_intervall: unknown key"],
  [`${BASE}  namespac: x\n`, "patroni.namespac: unknown key"],
  [`${BASE}probe_interval: 250\n`, "probe_interval: expected a duration with a unit"],
  [`${BASE}mode: automatic\n`, 'mode: expected one of "observe"|"approve"|"auto"'],
  [`${BASE}listen: localhost\n`, "listen: expected host:port"],
  [`${BASE}mode: auto\nmode: observe\n`, "line 6, column 1: duplicated mapping key"],
  [BASE.replace("postgres:", "postgres:\n  fencer: { user: f }"), "mode: must be stated when there is a fencer login"],
  [BASE.replace("user: m, ", ""), "postgres.monitor.user: is missing"],
  [`${BASE}clusters:\n  - { name: x, nodes: { a: "h:1" } }\n`, "clusters.0.engine: is needed with nodes"],
  [`${BASE}clusters: [{ name: x }, { name: x }]\n`, "clusters: two entries have the same name"],
  ["mode: auto\n", "there is nothing to watch"],
  [`${BASE}listen: {{ address }}\n`, "template that has not been rendered"],
  [`{% if x %}\n${BASE}{% endif %}\n`, "line 1: it is a Jinja template"],
  [`mode:\u00a0auto\n${BASE}`, "line 1 has a no-break space"],
  [`\`\`\`yaml\n${BASE}\`\`\`\n`, "line 1 is a Markdown fence"],
  [BASE.replace(": pw", ": ."), "password_file: cannot read that file: it is a folder"],
  [Buffer.from(`\uFEFF${BASE}`, "utf16le"), "it is not UTF-8 text"],
  [`a: &a [${"1,".repeat(99)}1]\nb: &b [${"*a,".repeat(99)}*a]\nc: [${"*b,".repeat(99)}*b]\n`, "its aliases expand"],
])("a wrong config names file, key and cause: %#", (text, cause) => {
  expect(() => load(text)).toThrow(cause);
  expect(() => load(text)).toThrow(join(dir, "c.yml"));
});

test.each([
  `password: ${SECRET}`,
  `password:${SECRET}`,
  `password: "${SECRET}`,
  `password: *${SECRET}`,
  `password: !${SECRET} x`,
  `password: @${SECRET}`,
  `password: a, ${SECRET}`,
  `password_file: ${SECRET}`,
])("E5: the malformed line %s is refused and not repeated", (line) => {
  for (const text of [BASE.replace("password_file: pw", line), BASE.replace("http://", `http://u:${SECRET}@`)]) {
    expect(() => load(text)).toThrow(expect.objectContaining({ message: expect.not.stringContaining(SECRET) }));
  }
});
