import { fastify } from "fastify";
import type { Lab } from "./lab.ts";

/** One alert of one notification from Alertmanager. */
export interface Page {
  status: "firing" | "resolved";
  labels: Record<string, string>;
  annotations: Record<string, string>;
  /** When it arrived, in milliseconds since the epoch. */
  atMs: number;
}

export interface Pager {
  /** For a receiver's `webhook_configs`. */
  url: string;
  pages: Page[];
  /** The firing pages whose labels include these. */
  firing(labels?: Record<string, string>): Page[];
}

export const hasLabels = (actual: Record<string, string>, wanted: Record<string, string>) =>
  Object.entries(wanted).every(([name, value]) => actual[name] === value);

/** A webhook receiver that records what a person would have been paged for. */
export async function startPager(lab: Lab): Promise<Pager> {
  const pages: Page[] = [];
  const server = fastify({ forceCloseConnections: true });
  server.post<{ Body: { alerts: Omit<Page, "atMs">[] } }>("/", async ({ body }) => {
    for (const alert of body.alerts) pages.push({ ...alert, atMs: Date.now() });
    return {};
  });
  const url = await server.listen({ host: "127.0.0.1", port: await lab.port() });
  lab.defer(() => server.close());
  return {
    url,
    pages,
    firing: (labels = {}) => pages.filter((page) => page.status === "firing" && hasLabels(page.labels, labels)),
  };
}
