import { afterAll, expect, test } from "vitest";
import { Lab } from "../../lab/index.ts";
import { PrintedLog } from "../../src/recovery/mysql/printed-log.ts";

const lab = new Lab();
afterAll(() => lab.stop());

test("a statement's text is not taken for events where MariaDB 11.4 and later print no end position", () => {
  const [start, length] = [400, 300];
  const bytes = Buffer.alloc(start + length);
  bytes.writeUInt32LE(length, start + 9);
  const header = (end: number, event: string) =>
    `#260301  3:00:00 server id 1  end_log_pos ${end} CRC32 0x0 \t${event}`;
  const printed = [
    ...[`# at ${start}`, header(0, "Query\tthread_id=9"), "INSERT INTO notes VALUES ('", "/*!*/;"],
    ...["# at 500", header(0, "GTID 0-1-7 trans"), "### INSERT INTO `shop`.`item`", "### SET", "###   @1=9"],
    ...["# at 600", header(0, "Xid = 1"), "')", "/*!*/;"],
    ...[`# at ${start + length}`, header(731, "Xid = 2")],
  ];
  const items = [];
  const log = new PrintedLog("mariadb", lab.write("binlog.000001", bytes), ({ is }) => items.push(is));
  for (const line of printed) log.line(line);
  expect(items).toEqual(["statement", "commit"]);
});
