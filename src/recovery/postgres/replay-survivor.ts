import pg from "pg";
import type { Endpoint } from "../../config/logins.ts";
import { connectPostgres, dropPostgres } from "../../engines/postgres/connect.ts";
import { joinAddress } from "../../support/address.ts";
import { messageOf, UserError } from "../../support/errors.ts";
import type { Survivor, Values } from "../dialect.ts";
import type { ColumnSet, Constraints, Row, Table, TableName } from "../engine-recovery.ts";
import { constraintsKey, FIND_OPERATORS, readConstraints, TEXT_SETTINGS } from "./replay-catalog.ts";
import { identifier, relation } from "./replay-quote.ts";
import { RECEIPTS } from "./replay-runtime.ts";

const QUERY_TIMEOUT_MS = 600_000;
const NO_SUCH_DATABASE = "3D000";
/** A value does not fit the survivor's type or domain, or that has no `=`, like a domain over an enum. */
const NOT_COMPARABLE = /^(22|23|42883)/;
const AS_TEXT = { getTypeParser: () => (text: string) => text };

const COLUMN_TYPES = `SELECT attname::text AS name, format_type(atttypid, -1) AS type,
  format_type(atttypid, atttypmod) AS declared FROM pg_attribute
  WHERE attrelid = to_regclass(format('%I.%I', $1::text, $2::text)) AND attnum > 0 AND NOT attisdropped`;

export async function connectSurvivor(endpoint: Endpoint, database: string | undefined): Promise<pg.Client> {
  try {
    return await connectPostgres({ ...endpoint, database }, { query_timeout: QUERY_TIMEOUT_MS });
  } catch (error) {
    throw refusal(`cannot log in to the survivor at ${joinAddress(endpoint)}`, error);
  }
}

interface Session {
  client: pg.Client;
  constraints: Record<string, Constraints>;
  types: Map<string, ColumnTypes>;
}

/** A cast to `type` keeps a value whole, where `declared` would cut or round it. */
type ColumnTypes = Map<string, { type: string; declared: string }>;

export class PostgresSurvivor implements Survivor {
  readonly #endpoint: Endpoint;
  readonly #clients: pg.Client[] = [];
  readonly #sessions = new Map<string, Promise<Session | undefined>>();

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
  }

  async check(): Promise<void> {
    dropPostgres(await connectSurvivor(this.#endpoint, this.#endpoint.database));
  }

  async receipts(database: string): Promise<Set<string>> {
    return new Set((await this.#query(database, RECEIPTS, [])).map(([receipt]) => receipt ?? ""));
  }

  async constraints(database: string, table: Table): Promise<Constraints | undefined> {
    const types = await this.#types(database, table);
    // A column of another type would take a value all the same, and round or reinterpret it.
    if (!table.columns.every(({ name, type }) => bare(types.get(name)?.declared) === bare(type))) return undefined;
    return (await this.#session(database))?.constraints[constraintsKey(table.schema, table.name)];
  }

  async rows(database: string, table: Table, keys: Values[]): Promise<(Row | undefined)[]> {
    const names = table.columns.map(({ name }) => name);
    const select = `SELECT asked.place, ${names.map((name) => `t.${identifier(name)}`).join(", ")}`;
    const set = { schema: table.schema, name: table.name, columns: table.key };
    const found = new Array<Row | undefined>(keys.length).fill(undefined);
    for (const values of await this.#match(database, set, keys, false, (join) => `${select} ${join}`)) {
      found[Number(values[0]) - 1] = Object.fromEntries(names.map((name, index) => [name, values[index + 1] ?? null]));
    }
    return found;
  }

  async count(database: string, set: ColumnSet, tuples: Values[], exact: boolean): Promise<number[]> {
    const sql = (join: string) =>
      set.columns.length > 0
        ? `SELECT asked.place, count(*) ${join} GROUP BY asked.place`
        : `SELECT 1, count(*) FROM ${relation(set)}`;
    const counts = new Array<number>(tuples.length).fill(0);
    for (const [place, count] of await this.#match(database, set, tuples, exact, sql)) {
      counts[Number(place) - 1] = Number(count);
    }
    return counts;
  }

  close(): void {
    for (const client of this.#clients) dropPostgres(client);
  }

  async #match(database: string, set: ColumnSet, tuples: Values[], exact: boolean, sql: (join: string) => string) {
    const ask = async (asText: boolean) =>
      this.#query(database, sql(await this.#join(database, set, asText)), byColumn(tuples));
    return ask(exact).catch((error) => (NOT_COMPARABLE.test(codeOf(error) ?? "") ? ask(true) : Promise.reject(error)));
  }

  async #join(database: string, set: ColumnSet, exact: boolean): Promise<string> {
    const types = await this.#types(database, set);
    const each = (spell: (column: string, number: number) => string, separator = ", ") =>
      set.columns.map((column, index) => spell(column, index + 1)).join(separator);
    const condition = exact
      ? `ROW(${each((column) => `t.${identifier(column)}`)})::text = ROW(${each((_, n) => `asked.c${n}`)})::text`
      : each((column, n) => `t.${identifier(column)} = asked.c${n}::${types.get(column)?.type}`, " AND ");
    return `FROM unnest(${each((_, n) => `$${n}::text[]`)}) WITH ORDINALITY AS asked (${each((_, n) => `c${n}`)}, place)
      JOIN ${relation(set)} AS t ON ${condition}`;
  }

  async #types(database: string, { schema, name }: TableName): Promise<ColumnTypes> {
    const known = (await this.#session(database))?.types;
    const key = constraintsKey(schema, name);
    let types = known?.get(key);
    if (!types) {
      const columns = await this.#query(database, COLUMN_TYPES, [schema, name]);
      types = new Map(
        columns.map(([column, type, declared]) => [column ?? "", { type: type ?? "", declared: declared ?? "" }]),
      );
      known?.set(key, types);
    }
    return types;
  }

  async #query(database: string, text: string, values: unknown[]): Promise<Values[]> {
    const session = await this.#session(database);
    try {
      return (await session?.client.query<Values>({ text, values, rowMode: "array", types: AS_TEXT }))?.rows ?? [];
    } catch (error) {
      throw refusal(`cannot read database ${database} on the survivor`, error);
    }
  }

  #session(database: string): Promise<Session | undefined> {
    const session = this.#sessions.get(database) ?? this.#open(database);
    this.#sessions.set(database, session);
    return session;
  }

  async #open(database: string): Promise<Session | undefined> {
    const client = await connectSurvivor(this.#endpoint, database).catch((error: Error) => {
      if (codeOf(error) === NO_SUCH_DATABASE) return undefined;
      throw error;
    });
    if (!client) return undefined;
    this.#clients.push(client);
    await client.query(
      `${TEXT_SETTINGS} ${FIND_OPERATORS} SET default_transaction_read_only = on; SET row_security = off; SET jit = off`,
    );
    return { client, constraints: await readConstraints(client), types: new Map() };
  }
}

/** Whether a type is spelled with its schema depends on the session's search path. */
function bare(type: string | undefined): string | undefined {
  return type?.replace(/^("([^"]|"")*"|[^".(]+)\./, "").replaceAll('"', "");
}

function byColumn(tuples: Values[]): Values[] {
  return (tuples[0] ?? []).map((_, column) => tuples.map((tuple) => tuple[column] ?? null));
}

function refusal(what: string, cause: unknown): UserError {
  return Object.assign(new UserError(`${what}: ${messageOf(cause)}`), { cause });
}

function codeOf({ cause }: Error): string | undefined {
  return cause instanceof pg.DatabaseError ? cause.code : undefined;
}
