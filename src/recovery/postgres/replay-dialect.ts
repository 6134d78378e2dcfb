import type { ReplayDialect, SequenceUse } from "../dialect.ts";
import { literal } from "./replay-quote.ts";
import { CALL_ADVANCE, DATABASE_MARK, runScript } from "./replay-run.ts";
import { HELD, RUNTIME, TOTALS } from "./replay-runtime.ts";
import { transactionSql } from "./replay-statements.ts";
import { PostgresSurvivor } from "./replay-survivor.ts";

const PREAMBLE = `--
-- Run it on the survivor:       psql -X -f replay.sql "host=... user=... dbname=..."
-- Or rehearse, and roll back:   psql -X -v rehearse=on -f replay.sql "host=... user=... dbname=..."
--
-- Each CALL is one lost transaction: its id, its receipt, the transactions that it builds on, and its statements.
-- It commits only if every statement affects exactly one row. Otherwise it is held back, with all that builds on it,
-- and listed at the end. Running this file again skips what it applied before.
\\set ON_ERROR_STOP on
\\set QUIET on
\\set AUTOCOMMIT on
\\encoding UTF8
\\if :{?rehearse}
\\else
  \\set rehearse off
\\endif

`;

function beginDatabase(database: string, sequences: SequenceUse[]): string {
  // psql takes quotes out of a name, but not out of a URL.
  const url = `postgresql:///${encodeURIComponent(database).replaceAll("'", "%27")}`;
  return `${DATABASE_MARK}${JSON.stringify(database)}
SELECT current_database() <> ${literal(database)} AS elsewhere \\gset
\\if :elsewhere
  \\connect -reuse-previous=on ${url}
  \\encoding UTF8
\\endif
SET splitguard.rehearse = :'rehearse';
\\if :rehearse
  BEGIN;
\\endif
${RUNTIME}

${sequences.map(advanceSql).join("")}`;
}

function advanceSql({ sequence, low, high }: SequenceUse): string {
  const name = `format('%I.%I', ${literal(sequence.schema)}, ${literal(sequence.name)})`;
  return `${CALL_ADVANCE}to_regclass(${name}), ${low}, ${high});\n\n`;
}

const END_DATABASE = `${HELD};
${TOTALS};
\\if :rehearse
  ROLLBACK;
\\endif

`;

export const postgresDialect: ReplayDialect = {
  openSurvivor: (endpoint) => new PostgresSurvivor(endpoint),
  preamble: PREAMBLE,
  beginDatabase,
  transaction: transactionSql,
  endDatabase: () => END_DATABASE,
  run: runScript,
};
