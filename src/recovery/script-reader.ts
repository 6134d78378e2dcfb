import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { createInterface } from "node:readline";
import { UserError } from "../support/errors.ts";
import type { Progress } from "./engine-recovery.ts";
import { SCRIPT_HEADER } from "./script-writer.ts";

/** The parts of a replay.sql, which are set apart by blank lines. */
export async function* scriptParts(script: string, step: string, progress: Progress): AsyncGenerator<string> {
  const { size } = await stat(script);
  const input = createReadStream(script);
  let part = "";
  let first = true;
  try {
    for await (const line of createInterface({ input })) {
      if (first && `${line}\n` !== SCRIPT_HEADER) throw new UserError(`${script} is not a replay script of format 1`);
      first = false;
      if (line !== "") {
        part += `${line}\n`;
        continue;
      }
      yield part;
      part = "";
      progress(step, input.bytesRead, size);
    }
  } finally {
    input.destroy();
  }
  if (first || part !== "") throw new UserError(`${script} is cut short`);
}
