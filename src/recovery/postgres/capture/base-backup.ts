import { closeSync, openSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import type { Endpoint } from "../../../config/logins.ts";
import type { BundleFolder } from "./folder.ts";
import { copyOut, failWhenSilent, withReplication, withSession } from "./server.ts";

/** The backup's checkpoint sends nothing while it runs. */
const CHECKPOINT_TIMEOUT_MS = 600_000;

/** Saves the tar files that pg_basebackup would, with the WAL that makes them consistent. */
export async function saveBaseBackup(
  bundle: BundleFolder,
  loser: Endpoint,
  progress: (done: number, total: number) => void,
) {
  const total = await withSession(loser, loser.database, async (client) => {
    const { rows } = await client.query(
      "SELECT sum(pg_database_size(oid)) AS bytes FROM pg_database WHERE has_database_privilege(oid, 'CONNECT')",
    );
    return Number(rows[0].bytes);
  });
  await bundle.needSpace(total, "a base backup");
  await bundle.makeFolder("base");
  const paths: string[] = [];
  let file: number | undefined;
  let done = 0;
  const receive = (message: Buffer) => {
    const type = message.toString("latin1", 0, 1);
    if (type === "n") {
      if (file !== undefined) closeSync(file);
      const path = `base/${basename(message.toString("utf8", 1, message.indexOf(0)))}`;
      paths.push(path);
      file = openSync(bundle.claim(path), "w", 0o600);
    } else if (type === "d" && file !== undefined) {
      writeFileSync(file, message.subarray(1));
      done += message.length - 1;
    } else progress(Math.min(done, total), total);
    return false;
  };
  try {
    await withReplication(loser, (client) => {
      failWhenSilent(client, CHECKPOINT_TIMEOUT_MS);
      return copyOut(
        client,
        "BASE_BACKUP (LABEL 'splitguard', CHECKPOINT 'fast', WAL, WAIT false, TABLESPACE_MAP)",
        receive,
      );
    });
  } catch (error) {
    for (const path of paths) await bundle.remove(path);
    throw error;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
