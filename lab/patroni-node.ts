import { dump } from "js-yaml";
import { answersOk, fetchJson, fetchText, type LabCall } from "./http.ts";
import type { Lab } from "./lab.ts";
import { merge, type Tree } from "./merge.ts";
import { ADMIN, INITDB_FLAGS, PostgresServer } from "./postgres-server.ts";
import { postgresBinDir, program } from "./programs.ts";
import type { Service } from "./service.ts";

export interface NodeOptions {
  /** The member name. By default node1, node2 and so on. */
  name?: string;
  tags?: Tree;
  /** Laid over this node's patroni.yml, such as `{ postgresql: { pre_promote: "..." } }`. */
  config?: Tree;
  env?: NodeJS.ProcessEnv;
  /** The listen address and command prefix, for a node in a network namespace. */
  host?: string;
  prefix?: string[];
}

export interface AgentStatus {
  state: string;
  role: string;
  timeline?: number;
  pause?: boolean;
  failsafe_mode_is_active?: boolean;
  patroni: { version: string };
}

/** One Patroni agent and its PostgreSQL. `freeze`, `thaw`, `kill` and `start` touch only the agent. */
export class PatroniNode {
  constructor(
    readonly name: string,
    readonly postgres: PostgresServer,
    readonly agent: Service,
    readonly apiUrl: string,
    /** The path of its patroni.yml. */
    readonly configFile: string,
  ) {}

  freeze(): void {
    this.agent.freeze();
  }

  /**
   * Patroni 3.0.2 may wake on a stale view of etcd, and then overwrites a successor's leader key. Where that race
   * would spoil the scene, use `revive`.
   */
  thaw(): void {
    this.agent.thaw();
  }

  kill(): Promise<void> {
    return this.agent.kill();
  }

  /** Returns once the agent's API answers. */
  async start(): Promise<void> {
    await this.agent.start().waitUntil("to answer", () => this.status());
  }

  /** Replaces the agent, frozen or not. PostgreSQL runs on. Patroni 4 exits at once if a fence keeps it out. */
  async restart(): Promise<void> {
    await this.kill();
    this.agent.start();
  }

  /** Brings a frozen agent back so that it yields to a successor, in the way that is sure to work on its version. */
  async revive(): Promise<void> {
    const { stdout } = await this.postgres.lab.run([program("patroni"), "--version"]);
    if (stdout.includes(" 3.0.")) await this.restart();
    else this.thaw();
  }

  /** Ends both the agent and its PostgreSQL without warning, as a host's crash does. */
  async crash(): Promise<void> {
    await this.kill();
    await this.postgres.crash();
  }

  status(): Promise<AgentStatus> {
    return fetchJson(`${this.apiUrl}/patroni`, { timeoutMs: 3000 });
  }

  /** Calls the agent's REST API. */
  api(path: string, call?: LabCall): Promise<string> {
    return fetchText(`${this.apiUrl}${path}`, call);
  }

  /** Whether the agent believes that it holds the lease. False when it does not answer. */
  leads(): Promise<boolean> {
    return answersOk(`${this.apiUrl}/leader`, 1000);
  }

  /** Patroni's log and PostgreSQL's, interleaved. */
  log(): string {
    return this.agent.log();
  }
}

/** Writes a node's files on top of what its shard shares. Nothing is started. */
export async function prepareNode(
  lab: Lab,
  shared: Tree & { scope: string },
  options: NodeOptions & { name: string; version?: number },
): Promise<PatroniNode> {
  const { name, host = "127.0.0.1" } = options;
  const label = lab.uniqueName(`${shared.scope}-${name}`.replaceAll(/[^\w-]/g, "_"));
  const dir = lab.mkdir(label, { unprivileged: true });
  const binDir = postgresBinDir(options.version);
  const postgres = new PostgresServer(lab, { name, host, port: await lab.port(), dir, binDir });
  const apiAddress = `${host}:${await lab.port()}`;
  const own = {
    name,
    restapi: { listen: apiAddress, connect_address: apiAddress },
    bootstrap: {
      initdb: INITDB_FLAGS.map((flag) => (flag.includes("=") ? Object.fromEntries([flag.split("=")]) : flag)),
      pg_hba: ["host all all all scram-sha-256", "host replication all all scram-sha-256"],
    },
    postgresql: {
      listen: postgres.address,
      connect_address: postgres.address,
      data_dir: postgres.dataDir,
      bin_dir: binDir,
      pgpass: `${dir}/pgpass`,
      authentication: {
        superuser: { username: ADMIN.user, password: ADMIN.password },
        replication: { username: "replicator", password: "lab-replicator-password" },
      },
      parameters: { unix_socket_directories: dir },
      basebackup: [{ checkpoint: "fast" }, "no-sync"],
    },
    // A lab must never arm the machine's real watchdog, which would reboot it when an agent is frozen.
    watchdog: { mode: "off" },
    tags: options.tags ?? {},
  };
  const configFile = lab.write(`${label}/patroni.yml`, dump(merge(own, shared, options.config)), {
    unprivileged: true,
  });
  const agent = lab.service(label, [program("patroni"), configFile], {
    unprivileged: true,
    prefix: options.prefix,
    env: options.env,
  });
  return new PatroniNode(name, postgres, agent, `http://${apiAddress}`, configFile);
}
