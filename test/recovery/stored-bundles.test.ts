import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { pathWithMysqlTools } from "../../lab/mysql.ts";
import { SPLITGUARD } from "../../lab/splitguard.ts";

const lab = new Lab();
afterAll(() => lab.stop());

// Release 0.1.0 saved these from PostgreSQL 15, MySQL 8.4 and MariaDB 10.11. They must never be made anew.
test.each(["postgres", "mysql", "mariadb"])("a %s bundle of format 1 gives all its rows back", async (engine) => {
  const [bundle, out] = [lab.mkdir(engine), lab.mkdir(`${engine}-out`)];
  await lab.run(["tar", "-xzf", join(import.meta.dirname, `../fixtures/bundle-1/${engine}.tar.gz`), "-C", bundle]);
  await lab.run([...SPLITGUARD, "recover", bundle, "--out", out], { env: { PATH: pathWithMysqlTools() } });
  const lines = readFileSync(join(out, "rows.jsonl"), "utf8").trim().split("\n");
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([
    { op: "insert", after: { id: "3", note: "three" } },
    { op: "update", before: { id: "1", note: "one" }, after: { id: "1", note: "uno" } },
    { op: "delete", before: { id: "2", note: "two" } },
  ]);
});
