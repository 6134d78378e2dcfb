import { z } from "zod";
import { joinAddress } from "../../support/address.ts";
import { basicAuth, HttpClient } from "../../support/http-client.ts";
import type { OrchestratorSettings } from "./config.ts";

const TIMEOUT_MS = 1500;

/** host:port, or empty for none. */
const key = z
  .object({ Hostname: z.string(), Port: z.number() })
  .transform(({ Hostname, Port }) => Hostname && joinAddress({ host: Hostname.replace(/^\[|\]$/g, ""), port: Port }));

/** Go writes an empty list as null. */
const listOf = <Item extends z.ZodType>(item: Item) =>
  z
    .array(item)
    .nullable()
    .transform((items) => items ?? []);

const raftStatus = z.object({
  RaftAdvertise: z.string(),
  State: z.string(),
  Healthy: z.boolean(),
  IsPartOfQuorum: z.boolean(),
  Leader: z.string(),
  Peers: listOf(z.string()),
});

const clusters = listOf(z.object({ ClusterName: z.string(), ClusterAlias: z.string(), CountInstances: z.number() }));

const instance = z.object({
  Key: key,
  MasterKey: key,
  ReplicationDepth: z.number(),
  IsCoMaster: z.boolean(),
  ReadOnly: z.boolean(),
  Slave_IO_Running: z.boolean(),
  IsLastCheckValid: z.boolean(),
  PromotionRule: z.string(),
  LogBinEnabled: z.boolean(),
  SuggestedClusterAlias: z.string(),
  IsDowntimed: z.boolean(),
  DowntimeReason: z.string(),
  DowntimeOwner: z.string(),
});
const instances = listOf(instance);

const recoveries = listOf(
  z.object({
    UID: z.string(),
    AnalysisEntry: z.object({ AnalyzedInstanceKey: key, Analysis: z.string() }),
    SuccessorKey: key.nullable(),
    IsActive: z.boolean(),
    IsSuccessful: z.boolean(),
    RecoveryEndTimestamp: z.string(),
  }),
);

export type RaftStatus = z.output<typeof raftStatus>;
export type ClusterInfo = z.output<typeof clusters>[number];
export type Instance = z.output<typeof instance>;
export type Recovery = z.output<typeof recoveries>[number];

/** Only the paths that read. orchestrator's mutations are GET requests too. */
export class OrchestratorApi {
  readonly #http: HttpClient;
  readonly #headers?: Record<string, string>;

  constructor({ login, tls }: OrchestratorSettings) {
    this.#http = new HttpClient(tls);
    this.#headers = login && basicAuth(login.user, login.password_file?.reveal() ?? "");
  }

  raftStatus = (url: string) => this.#get(url, "raft-status", raftStatus);
  clusters = (url: string) => this.#get(url, "clusters-info", clusters);
  /** By a cluster's name. Given an alias, orchestrator would list its whole fleet, and take the first that has it. */
  master = (url: string, name: string) => this.#get(url, `master/${encodeURIComponent(name)}`, instance);
  instances = (url: string, alias: string) => this.#get(url, `cluster/alias/${encodeURIComponent(alias)}`, instances);
  /** Newest first. */
  recoveries = (url: string, alias: string) =>
    this.#get(url, `audit-recovery/alias/${encodeURIComponent(alias)}`, recoveries);

  close(): void {
    this.#http.close();
  }

  async #get<Reply>(url: string, path: string, schema: z.ZodType<Reply>): Promise<Reply> {
    const target = `${url}/api/${path}`;
    const { status, text } = await this.#http.call(target, { headers: this.#headers, timeoutMs: TIMEOUT_MS });
    if (status !== 200) throw new Error(`${target} answered ${status}`);
    return schema.parse(JSON.parse(text));
  }
}
