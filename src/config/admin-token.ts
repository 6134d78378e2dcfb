import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { messageOf, UserError } from "../support/errors.ts";
import { readTextFile } from "./fields.ts";
import type { Config } from "./schema.ts";
import { Secret } from "./secret.ts";

export const newSecret = () => randomBytes(24).toString("base64url");

/** From `token_file`, or else from the data folder, where the server makes it. */
export function adminToken({ token_file, data_dir }: Config, { create }: { create: boolean }): Secret {
  if (token_file) return token_file;
  const file = join(data_dir, "token");
  try {
    if (create && !existsSync(file)) {
      mkdirSync(data_dir, { recursive: true, mode: 0o700 });
      writeFileAtomic.sync(file, `${newSecret()}\n`, { mode: 0o600 });
    }
    return new Secret(readTextFile(file));
  } catch (error) {
    throw new UserError(`no administrator's token: ${messageOf(error)}${create ? "" : "; splitguard serve makes it"}`);
  }
}
