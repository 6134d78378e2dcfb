import { readFileSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { Lab, waitFor } from "../../lab/index.ts";
import { isAlive } from "../../lab/process-table.mjs";
import { Secret } from "../../src/config/secret.ts";
import { fillPlaceholders } from "../../src/support/placeholders.ts";
import { runCommand } from "../../src/support/run-command.ts";

const lab = new Lab();
afterAll(() => lab.stop());
const timeoutMs = 30_000;

test("placeholders are filled, lists spread, and other braces left alone", () => {
  const template = ["x", "root@{host}", "{groups}", "{{host}}", "{ tcp }", '{"a":{"b":1}}', "{cluster}:{port}"];
  const values = { host: "::1", groups: ["sg-1", "sg-2"], cluster: "shop/0", port: "5432" };
  const filled = ["x", "root@::1", "sg-1", "sg-2", "{host}", "{ tcp }", '{"a":{"b":1}}', "shop/0:5432"];
  expect(fillPlaceholders(template, values)).toEqual(filled);
});

test.each(["-v", "a b", "a;b", "$(a)", "`a`", "a\n", "a|b", "a'", "a*", "~", "@a", "a=b", "a/../b", "file://a", ""])(
  "the name %j never reaches a command",
  (node) => expect(() => fillPlaceholders(["x", "{node}"], { node })).toThrow("cannot stand for {node}"),
);

test("a missing value, a list inside a word and a chosen program are refused", () => {
  expect(() => fillPlaceholders(["x", "{constructor}"], {})).toThrow("no value for {constructor}");
  expect(() => fillPlaceholders(["x", "-g{a}"], { a: ["1", "2"] })).toThrow("is a list");
  expect(() => fillPlaceholders(["{a}"], { a: "true" })).toThrow("the program");
});

test("arguments reach the program untouched by any shell", async () => {
  expect(await runCommand(["printf", "%s|", "a b", "$HOME", "{node}"], { timeoutMs, values: { node: "n" } })).toBe(
    "a b|$HOME|n|",
  );
});

test("a failure names its cause, with secrets blanked", async () => {
  const env = { KEY: new Secret("p@ss word") };
  await expect(runCommand(["sh", "-c", 'echo "bad\n$KEY" >&2; exit 3'], { timeoutMs, env })).rejects.toThrow(
    "sh exited with 3: bad [secret]",
  );
  await expect(runCommand([`${lab.dir}/absent`], { timeoutMs })).rejects.toThrow("there is no such program");
});

test("the deadline, or a cancellation, ends the whole process group", async () => {
  const pidFile = lab.write("pid", "");
  const stubborn = ["sh", "-c", `trap '' TERM; sleep 600 & echo $! > ${pidFile}; wait`];
  const control = new AbortController();
  const running = runCommand(stubborn, { timeoutMs, signal: control.signal });
  const pid = await waitFor("the child", () => Number(readFileSync(pidFile, "utf8")));
  control.abort();
  await expect(running).rejects.toThrow("was cancelled");
  await waitFor("the child to end", () => !isAlive(pid));
  await expect(runCommand(stubborn, { timeoutMs: 300 })).rejects.toThrow("did not end within 300 ms");
  await waitFor("the second child to end", () => !isAlive(Number(readFileSync(pidFile, "utf8"))));
});

test("endless output is bounded, and a helper that keeps the pipes does not hold up the result", async () => {
  expect((await runCommand(["head", "-c", "20000000", "/dev/zero"], { timeoutMs })).length).toBe(65_536);
  const pid = Number(await runCommand(["sh", "-c", "sleep 600 & echo $!"], { timeoutMs }));
  expect(isAlive(pid)).toBe(true);
  process.kill(pid);
});
