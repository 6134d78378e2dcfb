import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { UserError } from "./errors.ts";

/** Keeps a second server off a data folder. An abstract socket, unlike a lock file, is freed by kill -9 at once. */
export async function claimFolder(dir: string): Promise<{ release(): void }> {
  if (process.platform !== "linux") return { release() {} };
  const name = `\0splitguard-${createHash("sha256").update(dir).digest("hex").slice(0, 32)}`;
  const socket = createServer((connection) => connection.destroy())
    .listen(name)
    .unref();
  await once(socket, "listening").catch(() => {
    throw new UserError(`another splitguard is serving from ${dir}`);
  });
  return { release: () => void socket.close() };
}
