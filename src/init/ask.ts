import { createInterface } from "node:readline";
import { httpUrls } from "../config/fields.ts";
import { messageOf, UserError } from "../support/errors.ts";
import type { Source } from "./draft.ts";

const DEFAULT_URLS = {
  etcd: "http://127.0.0.1:2379",
  consul: "http://127.0.0.1:8500",
  orchestrator: "http://127.0.0.1:3000",
};

/** For when no file of the manager's is at hand. */
export async function askForSource(): Promise<Source> {
  const input = createInterface({ input: process.stdin });
  const lines = input[Symbol.asyncIterator]();
  async function ask(question: string, fallback: string): Promise<string> {
    process.stderr.write(`${question} [${fallback}] `);
    const { value, done } = await lines.next();
    if (done) throw new UserError("no answer came; name a patroni.yml or orchestrator's JSON instead");
    return value.trim() || fallback;
  }
  try {
    const kind = (await ask("Where is the leader recorded: etcd, consul or orchestrator?", "etcd")).toLowerCase();
    if (kind !== "etcd" && kind !== "consul" && kind !== "orchestrator")
      throw new UserError("expected etcd, consul or orchestrator");
    const typed = await ask("Its addresses, with commas between them?", DEFAULT_URLS[kind]);
    const urls = httpUrls.safeParse(
      typed
        .split(/[\s,]+/)
        .filter(Boolean)
        .map((url) => (url.includes("://") ? url : `http://${url}`)),
    );
    if (!urls.success) throw new UserError(messageOf(urls.error));
    if (kind === "orchestrator") return { engine: "mysql", manager: { urls: urls.data } };
    return {
      engine: "postgres",
      manager: { [kind]: urls.data, namespace: await ask("Patroni's namespace?", "/service") },
    };
  } finally {
    input.close();
  }
}
