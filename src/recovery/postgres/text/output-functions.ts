import type pg from "pg";
import { type Catalog, FIRST_USER_OID, storageOf, type Type } from "../catalog/catalog.ts";
import { Undecodable } from "../heap/tuple.ts";
import type { ScratchServer } from "./scratch-server.ts";

const ARRAY_HEADER_BYTES = 24;

interface Batch {
  values: Buffer[];
  texts: string[];
  failure?: string;
}

/** Has the scratch server print values of base types, many at a time. */
export class OutputFunctions {
  readonly #server: ScratchServer;
  readonly #encoding: string;
  #batches = new Map<Type, Batch>();
  readonly #declared = new Map<Type, Promise<number>>();

  constructor(server: ScratchServer, { database }: Catalog) {
    this.#server = server;
    this.#encoding = database.encoding;
  }

  /** `value` has no length header. The result can be called after the next `run`. */
  request(type: Type, value: Buffer): () => string {
    const batch = this.#batches.get(type) ?? { values: [], texts: [] };
    this.#batches.set(type, batch);
    const index = batch.values.push(value) - 1;
    return () => {
      const text = batch.texts[index];
      if (text === undefined) throw new Undecodable(`type ${type.typname} cannot be printed: ${batch.failure}`);
      return text;
    };
  }

  async run(): Promise<void> {
    const batches = this.#batches;
    this.#batches = new Map();
    for (const [type, batch] of batches) {
      const client = await this.#server.session(this.#encoding);
      const declared = this.#declared.get(type) ?? declare(client, type);
      this.#declared.set(type, declared);
      try {
        const oid = await declared;
        const sql = `SELECT to_json(ARRAY(SELECT concat(value) FROM unnest(public.array_of_${oid}($1)) value)) AS texts`;
        batch.texts = (await client.query(sql, [packArray(type, oid, batch.values)])).rows[0].texts;
      } catch (error) {
        // The server's own message may quote a value.
        batch.failure = error instanceof Undecodable ? error.message : `error ${(error as pg.DatabaseError).code}`;
        if (!(error instanceof Undecodable)) this.#server.dropSessions();
      }
    }
  }
}

/** byteasend returns its argument as it is, so declaring it with another result type reinterprets the bytes. */
async function declare(client: pg.Client, { oid, typname, typlen, extension }: Type): Promise<number> {
  if (extension) {
    await client.query(`CREATE EXTENSION IF NOT EXISTS ${client.escapeIdentifier(extension)} CASCADE`).catch(() => {
      throw new Undecodable(`the extension ${extension} is not installed with this machine's PostgreSQL`);
    });
  }
  const { rows } = await client.query<{ oid: number; array: string }>(
    `SELECT oid, typarray::regtype::text AS array FROM pg_type
     WHERE typname = $1 AND typlen = $2 AND typtype = 'b' AND typarray <> 0 AND (oid = $3) <> (oid >= $4)`,
    [typname, typlen, oid < FIRST_USER_OID ? oid : 0, FIRST_USER_OID],
  );
  const [found] = rows;
  if (!found) throw new Undecodable("it is neither built in nor part of an extension");
  await client.query(
    `CREATE OR REPLACE FUNCTION public.array_of_${found.oid}(bytea) RETURNS ${found.array}
     LANGUAGE internal STRICT AS 'byteasend'`,
  );
  return found.oid;
}

/** A one-dimensional array as the server stores it, less the length that bytea supplies. */
function packArray({ typlen, typalign }: Type, oid: number, values: Buffer[]): Buffer {
  const { alignment } = storageOf(typlen, typalign);
  const header = typlen < 0 ? 4 : 0;
  const padded = (value: Buffer) => Math.ceil((header + value.length) / alignment) * alignment;
  const array = Buffer.alloc(values.reduce((total, value) => total + padded(value), ARRAY_HEADER_BYTES));
  for (const [i, field] of [1, 0, oid, values.length, 1].entries()) array.writeUInt32LE(field, 4 + 4 * i);
  let at = ARRAY_HEADER_BYTES;
  for (const value of values) {
    if (header) array.writeUInt32LE((header + value.length) * 4, at);
    array.set(value, at + header);
    at += padded(value);
  }
  return array.subarray(4);
}
