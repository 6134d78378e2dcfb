import type { Lab } from "./lab.ts";
import { isRoot, program } from "./programs.ts";

const AS_ROOT = isRoot ? [] : ["sudo", "-n", "--preserve-env"];
const AS_CALLER = isRoot
  ? []
  : ["setpriv", `--reuid=${process.getuid?.()}`, `--regid=${process.getgid?.()}`, "--clear-groups"];

/** A network namespace with one address. It can be spread into a server's options. */
export class NetHost {
  /** Runs a program there as root. */
  readonly rootPrefix: string[];
  /** Runs a program there as the lab's own user. */
  readonly prefix: string[];

  constructor(
    private readonly lab: Lab,
    namespace: string,
    readonly host: string,
  ) {
    this.rootPrefix = [...AS_ROOT, program("ip"), "netns", "exec", namespace];
    this.prefix = [...this.rootPrefix, ...AS_CALLER];
  }

  get place(): { host: string; prefix: string[] } {
    return { host: this.host, prefix: this.prefix };
  }

  /** Feeds this namespace's own firewall, and returns what nft prints. */
  async nft(script: string): Promise<string> {
    return (await this.lab.run([program("nft"), "-f", "-"], { prefix: this.rootPrefix, input: `${script}\n` })).stdout;
  }

  /** Drops, without a word, each packet that matches one of these nftables expressions on its way in. */
  async drop(...matches: string[]): Promise<void> {
    const rules = matches.map((match) => `${match} drop;`).join(" ");
    await this.nft(`table inet partition { chain input { type filter hook input priority 0; ${rules} }; }`);
  }

  async heal(): Promise<void> {
    await this.nft("table inet partition\ndelete table inet partition");
  }
}

/** Hosts on one bridge, which has a namespace too. The machine gains one interface, and its firewall is not touched. */
export class Network {
  /** The address at which the hosts reach this machine. */
  readonly gateway: string;
  private hosts = 0;

  constructor(
    private readonly lab: Lab,
    private readonly id: number,
  ) {
    this.gateway = this.address(1);
  }

  async start(): Promise<void> {
    await this.addNamespace(this.switchName);
    await this.ip("-n", this.switchName, "link", "add", "bridge0", "up", "type", "bridge");
    await this.plug(1, [], `sg${this.id}`);
  }

  async addHost(): Promise<NetHost> {
    const number = 2 + this.hosts++;
    const namespace = `${this.switchName}-${number}`;
    await this.addNamespace(namespace);
    await this.ip("-n", namespace, "link", "set", "lo", "up");
    await this.plug(number, ["-n", namespace], "eth0");
    return new NetHost(this.lab, namespace, this.address(number));
  }

  private get switchName(): string {
    return `splitguard-lab-${process.pid}-${this.id}`;
  }

  /** In 198.18.0.0/15, which is set aside for tests. */
  private address(number: number): string {
    return `198.18.${this.id >> 2}.${(this.id % 4) * 64 + number}`;
  }

  private async plug(number: number, inside: string[], device: string): Promise<void> {
    const port = `port${number}`;
    await this.ip(...inside, "link", "add", device, "type", "veth", "peer", "name", port, "netns", this.switchName);
    this.lab.deferCommand([...AS_ROOT, program("ip"), "-n", this.switchName, "link", "delete", port]);
    await this.ip("-n", this.switchName, "link", "set", port, "master", "bridge0", "up");
    await this.ip(...inside, "address", "add", `${this.address(number)}/26`, "dev", device);
    await this.ip(...inside, "link", "set", device, "up");
  }

  private async addNamespace(name: string): Promise<void> {
    await this.ip("netns", "add", name);
    this.lab.deferCommand([...AS_ROOT, program("ip"), "netns", "delete", name]);
  }

  private ip(...args: string[]): Promise<unknown> {
    return this.lab.run([...AS_ROOT, program("ip"), ...args]);
  }
}

/** One per lab. Needs root, or sudo without a password. */
export async function startNetwork(lab: Lab): Promise<Network> {
  // No other lab has a port in this one's block of 32, so none has this subnet.
  const network = new Network(lab, Math.floor((await lab.port()) / 32));
  await network.start();
  return network;
}
