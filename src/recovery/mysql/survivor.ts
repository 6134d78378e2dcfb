import { isDeepStrictEqual } from "node:util";
import type { Endpoint } from "../../config/logins.ts";
import { identifier, Session } from "../../engines/mysql/connect.ts";
import { joinAddress } from "../../support/address.ts";
import { messageOf, UserError } from "../../support/errors.ts";
import type { Survivor, Values } from "../dialect.ts";
import type { ColumnSet, Constraints, Row, Table, TableName } from "../engine-recovery.ts";
import { type CatalogTable, readCatalog, tableId } from "./catalog.ts";
import { matching, qualified, typeOf } from "./statements.ts";
import { codecOf } from "./values.ts";

const STATEMENT_TIMEOUT_MS = 600_000;
/** Each row that is found is tested against every tuple of its query. */
const TUPLES_PER_QUERY = 100;

/** Under these, values have the text form that the lost rows have, and are stored as they are given. */
export const TEXT_SETTINGS =
  "SET NAMES utf8mb4; SET SESSION time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';";

export async function connectSurvivor(endpoint: Endpoint): Promise<Session> {
  const session = await Session.open(endpoint, STATEMENT_TIMEOUT_MS).catch((error) => {
    throw new UserError(`cannot log in to the survivor at ${joinAddress(endpoint)}: ${messageOf(error)}`);
  });
  await session.batch(TEXT_SETTINGS);
  return session;
}

export class MysqlSurvivor implements Survivor {
  readonly #endpoint: Endpoint;
  readonly #tables = new Map<string, CatalogTable | undefined>();
  #session?: Promise<Session>;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
  }

  async check(): Promise<void> {
    await this.#connected();
  }

  async receipts(): Promise<Set<string>> {
    if (!(await this.#table({ schema: "splitguard", name: "replayed" }))) return new Set();
    const rows = await (await this.#connected()).rows("SELECT receipt FROM splitguard.replayed");
    return new Set(rows.map(({ receipt }) => receipt ?? ""));
  }

  async constraints(_database: string, table: Table): Promise<Constraints | undefined> {
    const own = await this.#table(table);
    const fits = table.columns.every((column) => own?.columns.some((other) => isDeepStrictEqual(other, column)));
    return own?.transactional && fits && table.columns.length > 0 ? own.constraints : undefined;
  }

  async rows(_database: string, table: Table, keys: Values[]): Promise<(Row | undefined)[]> {
    const session = await this.#connected();
    const keyTypes = table.key.map((column) => typeOf(table, column));
    const fields = table.columns.map(
      ({ name, type }, index) => `${codecOf(type).select(identifier(name))} AS c${index}`,
    );
    const found: (Row | undefined)[] = keys.map(() => undefined);
    for (const { start, conditions } of chunks(keys, (key) => matching(table.key, keyTypes, key, false))) {
      const place = `CASE ${conditions.map((condition, index) => `WHEN ${condition} THEN ${index}`).join(" ")} END`;
      const sql = `SELECT ${place} AS place, ${fields.join()} FROM ${qualified(table)} WHERE ${conditions.join(" OR ")}`;
      for (const row of await session.rows(sql)) {
        found[start + Number(row.place)] = Object.fromEntries(
          table.columns.map(({ name, type }, index) => {
            const text = row[`c${index}`];
            return [name, text == null ? null : codecOf(type).fromServer(text)];
          }),
        );
      }
    }
    return found;
  }

  async count(_database: string, set: ColumnSet, tuples: Values[], exact: boolean): Promise<number[]> {
    const session = await this.#connected();
    const table = await this.#table(set);
    if (!table) return tuples.map(() => 0);
    const columnTypes = set.columns.map((column) => typeOf(table, column));
    const counts: number[] = [];
    for (const { conditions } of chunks(tuples, (tuple) => matching(set.columns, columnTypes, tuple, exact))) {
      const sums = conditions.map((condition, index) => `SUM(${condition}) AS n${index}`);
      const row = await session.row(`SELECT ${sums.join()} FROM ${qualified(set)} WHERE ${conditions.join(" OR ")}`);
      counts.push(...conditions.map((_, index) => Number(row[`n${index}`])));
    }
    return counts;
  }

  close(): void {
    void this.#session?.then((session) => session.close()).catch(() => {});
  }

  #connected(): Promise<Session> {
    this.#session ??= connectSurvivor(this.#endpoint);
    return this.#session;
  }

  async #table(name: TableName): Promise<CatalogTable | undefined> {
    const id = tableId(name);
    if (!this.#tables.has(id)) {
      const found = await readCatalog(await this.#connected(), name);
      this.#tables.set(
        id,
        found.find((table) => tableId(table) === id),
      );
    }
    return this.#tables.get(id);
  }
}

function* chunks(tuples: Values[], condition: (tuple: Values) => string) {
  for (let start = 0; start < tuples.length; start += TUPLES_PER_QUERY) {
    yield { start, conditions: tuples.slice(start, start + TUPLES_PER_QUERY).map(condition) };
  }
}
