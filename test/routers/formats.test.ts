import { chmodSync, readFileSync, statSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { Lab, repositoryDir } from "../../lab/index.ts";
import { isRoot } from "../../lab/programs.ts";
import { fileFields } from "../../src/config/fields.ts";
import { routersSchema } from "../../src/routers/config.ts";
import { fileDocument } from "../../src/routers/documents.ts";
import { routesIn, withMoves } from "../../src/routers/map-format.ts";
import { withDatabaseAt } from "../../src/routers/pgbouncer-file.ts";
import { Outdated } from "../../src/routers/router.ts";
import { messageOf } from "../../src/support/errors.ts";

const lab = new Lab();
afterAll(() => lab.stop());

const move = (route) => ({ route, address: "[::1]:5433" });

test("a move keeps each entry's form and every other key, also in a file saved with a byte-order mark", () => {
  const text =
    '\uFEFF{"shards": {"a": "x:1", "b": {"host": "x", "port": "1", "weight": 0.5}, "c": null}, "ring": [1]}\r\n';
  expect([...routesIn(text)].map(([, found]) => found[0]?.address)).toEqual(["x:1", "x:1", undefined]);
  expect(JSON.parse(withMoves(text, ["a", "b", "new"].map(move)))).toEqual({
    shards: { a: "[::1]:5433", b: { host: "::1", port: 5433, weight: 0.5 }, c: null, new: { host: "::1", port: 5433 } },
    ring: [1],
  });
});

test.each([
  ['{"shards": {"a": {"upto": 9223372036854775807}}}', "more digits"],
  ['{"shards": {"a": ["x:1", "y:1"]}}', "is a list"],
  ['{"format": 2, "shards": {}}', "reads format 1"],
  ['{"a": "x:1"}', "one entry for each shard"],
])("the map %s is not rewritten", (text, cause) => {
  expect(() => withMoves(text, [move("a")])).toThrow(cause);
});

test("a file is replaced only over the text that was read", async () => {
  const document = fileDocument(lab.write("map.json", "old"), 20_000);
  const [first, second] = [await document.load(), await document.load()];
  await first.replace("first");
  await expect(second.replace("second")).rejects.toBeInstanceOf(Outdated);
  expect(readFileSync(`${lab.dir}/map.json`, "utf8")).toBe("first");
});

test("a replaced file keeps the group through which its reader opens it, or is left alone", async () => {
  const [SPLITGUARD, READERS] = [61_001, 61_002];
  chmodSync(lab.mkdir("shared"), 0o777);
  const path = lab.write("shared/databases.ini", "old", { mode: 0o640 });
  const prefix = isRoot ? [] : ["sudo", "-n"];
  const content = async () => (await lab.run(["cat", path], { prefix })).stdout;
  const replace = (groups: number[]) => {
    // A first write as root loads the modules, since the checkout may be closed to other users.
    const script = `const { fileDocument } = await import("${repositoryDir}/dist/routers/documents.js");
      await (await fileDocument("${path}", 20000).load()).replace("old");
      (await import("node:fs")).chownSync("${path}", ${SPLITGUARD}, ${READERS});
      process.setgroups([${groups}]); process.setgid(${SPLITGUARD}); process.setuid(${SPLITGUARD});
      await (await fileDocument("${path}", 20000).load()).replace("new");`;
    return lab.run([process.execPath, "--input-type=module", "-e", script], { prefix });
  };
  await expect(replace([])).rejects.toThrow("add splitguard's user to that group");
  expect(await content()).toBe("old");
  await replace([READERS]);
  expect([await content(), statSync(path).gid]).toEqual(["new", READERS]);
});

test("only the host and port of one PgBouncer database change", () => {
  const ini = (line) =>
    ["[databases]", "; app = host=old", line, "app2 = host=old", "[users]", "app = pool_mode=session"].join("\r\n");
  expect(withDatabaseAt(ini(`"app" = password='it''s host=x' host = old`), "app", "new:6")).toBe(
    ini(`"app" = password='it''s host=x' host=new port=6`),
  );
  expect(() => withDatabaseAt(ini(""), "app", "new:6")).toThrow("no line for app");
  expect(() => withDatabaseAt(ini("app = host=old"), "app", "new user=admin:6")).toThrow("not a host name");
});

test.each([
  [{}, "exactly one of"],
  [{ file: "m", route: "primary" }, "must hold {cluster}"],
  [{ file: "m", routes: { a: "x", b: "x" } }, "listed twice"],
  [{ converge: true, command: { read: ["cat"] } }, "is needed to converge"],
  [{ pgbouncer: { login: { user: "u" } } }, "give socket or address"],
  [{ pgbouncer: { socket: "/run/pgbouncer", login: { user: "u" } } }, ".s.PGSQL.6432"],
  [{ pgbouncer: { socket: ".s.PGSQL.6432", login: { user: "u" }, tls: {} } }, "no TLS"],
  [{ command: { read: ["cat"], write: ["set", "{hots}"] } }, "it may hold {cluster}"],
])("the router %j is refused", (router, cause) => {
  expect(messageOf(routersSchema(fileFields(lab.dir)).safeParse([{ name: "r", ...router }]).error)).toContain(cause);
});
