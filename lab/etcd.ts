import { rmSync } from "node:fs";
import { join } from "node:path";
import { type Certificates, makeCertificates } from "./certificates.ts";
import type { Lab } from "./lab.ts";
import { program } from "./programs.ts";
import type { Service } from "./service.ts";
import { waitFor } from "./wait.ts";

export interface EtcdOptions {
  members?: number;
  /** Serve clients over TLS. With "mutual" they must show a certificate. */
  tls?: boolean | "mutual";
  /** Require the login in `Etcd.login`. */
  auth?: boolean;
  /** The address for clients, when they sit in network namespaces. */
  host?: string;
  flags?: string[];
}

export interface EtcdMember extends Service {
  /** The client URL. */
  url: string;
  dataDir: string;
  /** The flags that say who it is in the cluster. */
  identity: string[];
}

const ROOT_LOGIN = { user: "root", password: "lab-etcd-password" };

/** An etcd cluster. Each member is a `Service`, with `freeze`, `thaw`, `kill` and `start`. */
export class Etcd {
  readonly urls: string[];
  login?: typeof ROOT_LOGIN;

  constructor(
    private readonly lab: Lab,
    readonly members: EtcdMember[],
    readonly certificates?: Certificates,
  ) {
    this.urls = members.map((member) => member.url);
  }

  /** Runs etcdctl against the members that are running, and returns its output. */
  async ctl(args: string[], members = this.members.filter((member) => member.running)): Promise<string> {
    const { certificates: tls, login } = this;
    const env = {
      ETCDCTL_API: "3",
      ETCDCTL_ENDPOINTS: members.map((member) => member.url).join(),
      ...(tls && { ETCDCTL_CACERT: tls.caFile, ETCDCTL_CERT: tls.certFile, ETCDCTL_KEY: tls.keyFile }),
      ...(login && { ETCDCTL_USER: `${login.user}:${login.password}` }),
    };
    return (await this.lab.run([program("etcdctl"), ...args], { env })).stdout;
  }

  async put(key: string, value: string): Promise<void> {
    await this.ctl(["put", "--", key, value]);
  }

  /** Undefined when the key is absent or empty. */
  async get(key: string): Promise<string | undefined> {
    return (await this.ctl(["get", "--print-value-only", key])) || undefined;
  }

  async delete(key: string, { prefix = false } = {}): Promise<void> {
    await this.ctl(["del", `--prefix=${prefix}`, key]);
  }

  /** The member that leads the raft group. */
  leader(): Promise<EtcdMember> {
    const confirm = async (member: EtcdMember) => {
      const columns = (await this.ctl(["endpoint", "status", "-w", "fields"], [member])).matchAll(
        /^"(?:MemberID|Leader)" : (\d+)$/gm,
      );
      const [self, leader] = [...columns].map(([, id]) => id);
      if (!self || self !== leader) throw new Error(`${member.spec.name} does not lead`);
      return member;
    };
    return waitFor("an etcd leader", () => Promise.any(this.members.filter(({ running }) => running).map(confirm)));
  }

  /** Starts every member that is down, and waits until each serves a linearizable read. */
  async start(): Promise<void> {
    for (const member of this.members) member.start();
    for (const member of this.members) {
      await member.waitUntil("to serve reads", () => this.ctl(["get", "-w", "json", "ready"], [member]));
    }
  }

  async kill(): Promise<void> {
    await Promise.all(this.members.map((member) => member.kill()));
  }

  async enableAuth(): Promise<void> {
    await this.ctl(["user", "add", `${ROOT_LOGIN.user}:${ROOT_LOGIN.password}`]);
    await this.ctl(["user", "grant-role", ROOT_LOGIN.user, "root"]);
    await this.ctl(["auth", "enable"]);
    this.login = ROOT_LOGIN;
  }

  /** Brings the cluster back empty, at the same addresses. */
  async wipe(): Promise<void> {
    const hadAuth = this.login !== undefined;
    await this.destroyData();
    this.login = undefined;
    await this.start();
    if (hadAuth) await this.enableAuth();
  }

  /** Returns the file to give to `restore`. */
  async snapshot(): Promise<string> {
    const file = join(this.lab.dir, this.lab.uniqueName("etcd-snapshot"));
    await this.ctl(["snapshot", "save", file], [await this.leader()]);
    return file;
  }

  async restore(snapshotFile: string): Promise<void> {
    await this.destroyData();
    for (const member of this.members) {
      await this.ctl(["snapshot", "restore", snapshotFile, ...member.identity], [member]);
    }
    await this.start();
  }

  private async destroyData(): Promise<void> {
    await this.kill();
    for (const { dataDir } of this.members) rmSync(dataDir, { recursive: true, force: true });
  }
}

function tlsFlags({ caFile, certFile, keyFile }: Certificates, mutual: boolean): string[] {
  const server = [`--cert-file=${certFile}`, `--key-file=${keyFile}`];
  return mutual ? [...server, `--trusted-ca-file=${caFile}`, "--client-cert-auth"] : server;
}

export async function startEtcd(lab: Lab, options: EtcdOptions = {}): Promise<Etcd> {
  const clusterName = lab.uniqueName("etcd");
  // etcd's JSON gateway refuses client certificates that have a common name once auth is on.
  const tls = options.tls ? await makeCertificates(lab, options.auth ? "" : undefined) : undefined;
  const places = [];
  for (let number = 1; number <= (options.members ?? 1); number++) {
    places.push({
      name: `${clusterName}-m${number}`,
      url: `${tls ? "https" : "http"}://${options.host ?? "127.0.0.1"}:${await lab.port()}`,
      peerUrl: `http://127.0.0.1:${await lab.port()}`,
    });
  }
  const peers = places.map(({ name, peerUrl }) => `${name}=${peerUrl}`).join();
  const members = places.map(({ name, url, peerUrl }) => {
    const dataDir = join(lab.dir, name);
    const identity = [
      `--name=${name}`,
      `--data-dir=${dataDir}`,
      `--initial-cluster=${peers}`,
      `--initial-advertise-peer-urls=${peerUrl}`,
    ];
    const service = lab.service(name, [
      program("etcd"),
      ...identity,
      `--listen-peer-urls=${peerUrl}`,
      `--listen-client-urls=${url}`,
      `--advertise-client-urls=${url}`,
      "--enable-grpc-gateway",
      "--bcrypt-cost=4",
      `--unsafe-no-fsync=${!lab.fsync}`,
      ...(tls ? tlsFlags(tls, options.tls === "mutual") : []),
      ...(options.flags ?? []),
    ]);
    return Object.assign(service, { url, dataDir, identity });
  });
  const etcd = new Etcd(lab, members, tls);
  await etcd.start();
  if (options.auth) await etcd.enableAuth();
  return etcd;
}
