import { splitAddress } from "../support/address.ts";
import { runCommand } from "../support/run-command.ts";
import type { RouterSettings } from "./config.ts";
import { consulDocument, etcdDocument, fileDocument, type SharedDocument } from "./documents.ts";
import { eachMove } from "./each-move.ts";
import { routesIn, withMoves } from "./map-format.ts";
import type { Router } from "./router.ts";

export function shardMap({ file = "", etcd, consul, command, timeout, converge }: RouterSettings): Router {
  if (command) return commandMap(command, timeout);
  if (etcd) return documentMap(etcdDocument(etcd, timeout), converge);
  return documentMap(consul ? consulDocument(consul, timeout) : fileDocument(file, timeout), converge);
}

/** All the moves of a pass are one write, and only over the very text from which they were decided. */
function documentMap(document: SharedDocument, mayCreate: boolean): Router {
  return {
    async read() {
      const { text, replace } = await document.load();
      if (text === undefined && !mayCreate) throw new Error("there is no such file or key");
      return {
        routes: routesIn(text),
        async point(moves) {
          await replace(withMoves(text, moves));
          return new Map();
        },
      };
    },
    close: () => document.close(),
  };
}

function commandMap(settings: NonNullable<RouterSettings["command"]>, timeoutMs: number): Router {
  const { read, write = [], cwd, env, env_files } = settings;
  const options = { timeoutMs, cwd, env: { ...env, ...env_files } };
  return {
    read: async () => ({
      routes: routesIn(await runCommand(read, options)),
      point: (moves) =>
        eachMove(moves, ({ cluster, route, node, address }) => {
          const { host, port } = splitAddress(address);
          return runCommand(write, { ...options, values: { cluster, route, node, host, port: String(port) } });
        }),
    }),
    close() {},
  };
}
