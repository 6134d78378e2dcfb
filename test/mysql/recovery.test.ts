import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { Lab, program, programDir } from "../../lab/index.ts";
import { type Mysql, pathWithMysqlTools, startMysqlShard } from "../../lab/mysql.ts";
import { loginFor } from "../../lab/splitguard.ts";
import { mysqlRecovery } from "../../src/recovery/mysql/index.ts";
import { recover } from "../../src/recovery/recover.ts";
import { endpointOf, FLAVORS, provision } from "./support.ts";

vi.stubEnv("PATH", pathWithMysqlTools());
const quiet = () => {};
const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)).toString("hex");
const utf8 = (text: string) => `_utf8mb4 x'${Buffer.from(text).toString("hex")}'`;
const AWKWARD = `it's "so" \\ \\n \\\\ é😀\n\n### INSERT INTO x\r\t\u2028 ; -- `;

/** Type, the value in SQL, and its text in rows.jsonl. */
const VALUES = [
  ["tinyint", "-128", "-128"],
  ["mediumint unsigned", "16777215", "16777215"],
  ["int(6) zerofill", "42", "42"],
  ["bigint unsigned", "18446744073709551615", "18446744073709551615"],
  ["decimal(30,10)", "-0.5", "-0.5000000000"],
  ["float", "1.2345678", "1.2345678"],
  ["float(7,2)", "-99.99", "-99.99"],
  ["double", "0.1 + 0.2E0", "0.30000000000000004"],
  ["double", "1e300", "1e+300"],
  ["bit(10)", "b'1000000101'", "517"],
  ["bit(64)", "18446744073709551615", "18446744073709551615"],
  ["enum('a','it''s','2')", "'it''s'", "it's"],
  ["set('a','b','c','d','e','f','g','h','i','j')", "'b,j'", "b,j"],
  ["date", "'2020-02-29'", "2020-02-29"],
  ["datetime(3)", "'2020-01-02 03:04:05.6'", "2020-01-02 03:04:05.600"],
  ["datetime", "'9999-12-31 23:59:59'", "9999-12-31 23:59:59"],
  ["time(2)", "'-838:00:01.5'", "-838:00:01.50"],
  [
    "timestamp(6) NULL ON UPDATE CURRENT_TIMESTAMP(6)",
    "FROM_UNIXTIME(1577934245.000007)",
    "2020-01-02 03:04:05.000007",
  ],
  ["year", "2155", "2155"],
  ["year", "0", "0"],
  ["char(5)", "'NULL '", "NULL"],
  ["varchar(300)", utf8(AWKWARD), AWKWARD],
  ["text", "''", ""],
  ["varchar(9) CHARSET latin1", "'é€'", "é€"],
  ["varchar(9) CHARSET utf16", "'é'", "0x00e9"],
  ["binary(4)", "x'6100'", "0x61000000"],
  ["blob", `x'${EVERY_BYTE}'`, `0x${EVERY_BYTE}`],
  ["json", utf8('{"a": [1.0, "é\'\\\\ \\n"]}'), '{"a": [1.0, "é\'\\\\ \\n"]}'],
  ["int", "NULL", null],
];

const MARIADB_VALUES = [
  ["uuid", "'123e4567-e89b-12d3-a456-426655440000'", "0x123e4567e89b12d3a456426655440000"],
  ["inet6", "'2001:db8::'", "0x20010db8000000000000000000000000"],
];

describe.each(FLAVORS)("recovery on %s", (flavor) => {
  const lab = new Lab();
  const values = [...VALUES, ...(flavor === "mariadb" ? MARIADB_VALUES : [])];
  let loser: Mysql;
  let survivor: Mysql;

  beforeAll(async () => {
    [loser, survivor] = await startMysqlShard(lab, flavor, 2, { default_time_zone: "+05:30" });
    await provision(loser);
    await loser.query(`USE shop;
      CREATE TABLE kinds (id INT PRIMARY KEY, n INT, ${values.map(([type], index) => `c${index} ${type}`)}, twice INT AS (n * 2));
      CREATE TABLE \`odd \`\`name\` (\`a b\` VARCHAR(20), n INT);
      CREATE TABLE parent (id INT PRIMARY KEY, email VARCHAR(20) UNIQUE);
      CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
      CREATE TABLE item (id INT PRIMARY KEY, note VARCHAR(50));
      CREATE TABLE watched (id INT PRIMARY KEY); CREATE TRIGGER noisy BEFORE INSERT ON watched FOR EACH ROW SET @n = 1;
      CREATE TABLE altered (id INT PRIMARY KEY, a INT, b INT); CREATE TABLE swapped LIKE altered;
      INSERT INTO kinds (id, n, ${values.map((_, index) => `c${index}`)}) VALUES (1, 1, ${values.map(([, sql]) => sql)});
      INSERT INTO parent VALUES (1, 'one'), (2, 'two'); INSERT INTO item VALUES (-1, 'first'), (-2, 'second');
      INSERT INTO \`odd \`\`name\` VALUES ('x', 1), ('x', 1), ('X', 1)`);
    await survivor.catchUp(loser);
    await survivor.promote();
  });
  afterAll(() => lab.stop());

  let earlier = new Set<string>();

  /** Runs `sql` on the loser, and recovers what no earlier test wrote. */
  async function lose(sql: string, change = (_bundleDir: string) => {}) {
    await loser.query(`USE shop; ${sql}`);
    const [bundleDir, outDir] = ["bundle", "out"].map((name) => join(lab.dir, lab.uniqueName(name)));
    const side = (server: Mysql) => ({ ...endpointOf(server, loginFor("evidence")), node: server.name });
    const job = {
      bundleDir,
      incident: "i",
      cluster: "c",
      loser: side(loser),
      survivor: side(survivor),
      baseBackup: false,
    };
    const preserved = await mysqlRecovery.recovery.preserve(job, quiet);
    change(bundleDir);
    const target = endpointOf(survivor, loginFor("replay"));
    const summary = await recover({ bundleDir, outDir, survivor: target, rehearse: true }, mysqlRecovery, quiet);
    const all = readFileSync(join(outDir, "rows.jsonl"), "utf8")
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    const rows = all.filter(({ transaction }) => !earlier.has(transaction));
    const gaps = summary.gaps.filter(({ transaction }) => !earlier.has(transaction)).map(({ kind }) => kind);
    earlier = new Set([...earlier, ...[...all, ...summary.gaps].flatMap(({ transaction }) => transaction ?? [])]);
    const script = join(outDir, "replay.sql");
    const replay = () => mysqlRecovery.dialect.run(script, target, false, quiet);
    return { preserved, summary, rows, gaps, script, replay };
  }

  const dump = (server: Mysql, table: string) => server.query(`SELECT * FROM shop.${table} ORDER BY 1, 2`);

  test("every type is recovered exactly, and replayed once", async () => {
    const columns = values.map((_, index) => `c${index}`);
    const { rows, summary, replay } = await lose(`
      INSERT INTO kinds (id, n, ${columns}) SELECT 2, n, ${columns} FROM kinds;
      UPDATE kinds SET n = 5, c17 = c17 WHERE id = 1;
      INSERT INTO item VALUES (-3, ${utf8("C:\\x0a")});
      UPDATE \`odd \`\`name\` SET n = 2 WHERE BINARY \`a b\` = 'x' LIMIT 1`);
    const expected = Object.fromEntries(values.map(([, , text], index) => [`c${index}`, text]));
    expect(summary.gaps).toEqual([]);
    expect(rows[0]).toMatchObject({ table: "shop.kinds", op: "insert", before: null, after: expected });
    expect(rows[1]).toMatchObject({ op: "update", before: { ...expected, n: "1" }, after: { ...expected, n: "5" } });
    expect(rows[2].after.note).toBe("C:\\x0a");
    expect(rows.map(({ status, survivor }) => survivor ?? status)).toEqual(["clean", "clean", "clean", "clean"]);
    expect(summary).toMatchObject({ complete: true, rehearsal: { held: 0 } });
    expect(await dump(survivor, "kinds")).toHaveLength(1);
    expect(await replay()).toMatchObject({ applied: 4, held: 0, reasons: [] });
    expect(await replay()).toMatchObject({ applied: 0, already: 4 });
    for (const table of ["kinds", "item", "`odd ``name`"])
      expect(await dump(survivor, table)).toEqual(await dump(loser, table));
  });

  test("S10: conflicts hold their whole transaction back, and what builds on it", async () => {
    await survivor.query(`USE shop; UPDATE item SET note = 'theirs' WHERE id = -1; INSERT INTO parent VALUES (3, 'TAKEN');
      INSERT INTO child VALUES (1, 2)`);
    const { rows, replay } = await lose(`
      BEGIN; INSERT INTO item VALUES (-4, 'with it'); UPDATE item SET note = 'ours' WHERE id = -1; COMMIT;
      DELETE FROM item WHERE id = -4;
      INSERT INTO parent VALUES (4, 'taken');
      DELETE FROM parent WHERE id = 2;
      INSERT INTO watched VALUES (1);
      INSERT INTO child VALUES (2, 1)`);
    expect(rows.map(({ status }) => status)).toEqual([
      "held",
      "conflict",
      "held",
      "conflict",
      "conflict",
      "held",
      "clean",
    ]);
    expect(await replay()).toMatchObject({ applied: 1, held: 0 });
    expect(await dump(survivor, "child")).toHaveLength(2);
  });

  test("the vendor's client runs the script, and its guards catch what changed since the comparison", async () => {
    const { script, replay } = await lose(`
      BEGIN; INSERT INTO item VALUES (-5, 'a'); UPDATE item SET note = 'ours' WHERE id = -2; COMMIT;
      UPDATE item SET note = 'b' WHERE id = -5;
      BEGIN; INSERT INTO item VALUES (-6, 'c'); INSERT INTO item VALUES (-7, 'd'); COMMIT;
      INSERT INTO item VALUES (-8, ${utf8(AWKWARD.slice(0, 30))})`);
    await survivor.query(
      "UPDATE shop.item SET note = 'SECOND' WHERE id = -2; INSERT INTO shop.item VALUES (-7, 'theirs')",
    );
    const { user, password } = loginFor("replay");
    const client = flavor === "mysql" ? join(programDir("mysql"), "mysql") : program("mariadb");
    const { stderr } = await lab.run(
      [client, "--no-defaults", "--force", "--binary-mode", "-h127.0.0.1", `-P${survivor.port}`, `-u${user}`],
      { input: readFileSync(script, "utf8"), env: { MYSQL_PWD: password }, reject: false },
    );
    expect(stderr.match(/^ERROR \d+/gm)).toEqual(["ERROR 1062"]);
    expect(await replay()).toMatchObject({ applied: 0, already: 1, held: 3 });
    expect(await survivor.query("SELECT * FROM shop.item WHERE id <= -5 ORDER BY id")).toEqual([
      { id: -8, note: AWKWARD.slice(0, 30) },
      { id: -7, note: "theirs" },
    ]);
  });

  test("a large, compressed transaction in a later log is replayed whole", async () => {
    const compress =
      flavor === "mysql"
        ? "binlog_transaction_compression = ON, gtid_next = 'AUTOMATIC:load'"
        : "GLOBAL log_bin_compress = ON";
    const many = Array.from({ length: 4500 }, (_, id) => `(${id}, 'row ${id}')`);
    const { rows, gaps, replay } = await lose(
      `FLUSH LOCAL BINARY LOGS; SET ${compress}; INSERT INTO item VALUES ${many}`,
    );
    expect(gaps).toEqual([]);
    expect(rows.filter(({ status }) => status === "clean")).toHaveLength(4500);
    expect(await replay()).toMatchObject({ applied: 1 });
    expect(await survivor.value("SELECT COUNT(*) FROM shop.item WHERE id >= 0")).toBe(4500);
  });

  test("an XA transaction counts by its outcome, and is a gap without one", async () => {
    const xa = (id: number, end: string) =>
      `XA START '${id}'; INSERT INTO item VALUES (${id}, 'xa'); XA END '${id}'; ${end.replaceAll("?", `'${id}'`)};`;
    const { rows, gaps } = await lose(
      xa(-21, "XA PREPARE ?; XA COMMIT ?") +
        xa(-22, "XA PREPARE ?; XA ROLLBACK ?") +
        xa(-23, "XA COMMIT ? ONE PHASE") +
        xa(-24, "XA PREPARE ?").slice(0, -1),
    );
    await loser.query("XA ROLLBACK '-24'");
    expect(rows.map(({ after, status }) => `${after.id} ${status}`)).toEqual(["-21 clean", "-23 clean", "-24 held"]);
    expect(gaps).toEqual(["xa"]);
  });

  test("a table that gh-ost swaps, with its comments inside the statements, has an unknown layout before", async () => {
    const { rows, gaps } = await lose(`
      INSERT INTO swapped VALUES (1, 2, 3);
      create /* gh-ost */ table _swapped_gho (id INT PRIMARY KEY, b INT, a INT);
      rename /* gh-ost */ table swapped to _swapped_del, _swapped_gho to swapped`);
    expect(rows).toMatchObject([{ status: "held", after: { "@1": "1", "@2": "2", "@3": "3" } }]);
    expect(gaps).toEqual(["unknown-layout", "ddl", "ddl"]);
  });

  test("what the log does not tell exactly is a named gap, and is never replayed", async () => {
    const { rows, gaps, summary } = await lose(`
      INSERT INTO altered VALUES (1, 2, 3); ALTER TABLE altered MODIFY b INT AFTER id;
      SET binlog_row_image = MINIMAL; UPDATE item SET note = 'minimal' WHERE id = 1; SET binlog_row_image = FULL;
      SET binlog_format = STATEMENT;
      INSERT INTO item VALUES (-10, LEFT('secret\n/*!*/;\n# at 5\n### INSERT INTO \`shop\`.\`item\`\n### SET\n###   @1=9\n', 3));
      TRUNCATE child`);
    expect(gaps).toEqual(["unknown-layout", "ddl", "minimal-row-image", "statement-format", "truncate"]);
    expect(rows.map(({ status }) => status)).toEqual(["held", "held"]);
    expect(rows[0].after).toEqual({ "@1": "1", "@2": "2", "@3": "3" });
    expect(summary.complete).toBe(false);
    expect(JSON.stringify(summary)).not.toContain("secret");
  });

  test("a damaged log yields no rows, and a purged one is named", async () => {
    const damaged = await lose("INSERT INTO item VALUES (-11, 'lost')", (bundleDir) =>
      writeFileSync(join(bundleDir, "loser", "binlog.000002"), "x", { flag: "r+" }),
    );
    expect(damaged).toMatchObject({ rows: [], gaps: ["corrupt-file", "missing-log"] });
    const purged = await lose("PURGE BINARY LOGS TO 'binlog.000002'");
    expect(purged.preserved.gaps).toMatchObject([{ kind: "purged-log" }]);
    expect(purged.rows).toMatchObject([{ after: { note: "lost" } }]);
  });
});
