import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, chownSync, mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { Ports } from "./ports.ts";
import { isRoot } from "./programs.ts";
import { Service } from "./service.ts";

export interface RunOptions {
  env?: NodeJS.ProcessEnv;
  /** When the lab runs as root, run this as an ordinary user. PostgreSQL insists on it. */
  unprivileged?: boolean;
  /** Goes before the command, such as `["ip", "netns", "exec", "a"]`. */
  prefix?: string[];
}

function lookUpServerUser(): { uid: number; gid: number } {
  const id = (flag: string) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

/** Who runs unprivileged programs. Undefined when we are not root, and run them ourselves. */
export const serverUser = isRoot ? lookUpServerUser() : undefined;

/** The caller's own database and proxy settings must not send a lab program elsewhere. */
const FOREIGN_SETTING = /^(PG[A-Z]|PATRONI_|ETCD|CONSUL_|MYSQL_|(https?|all)_proxy$)/i;

const openLabs = new Set<Lab>();
let interrupted = false;

/** True once a signal has begun to stop the labs. Failures from then on are only its echo. */
export const wasInterrupted = () => interrupted;

for (const name of ["SIGINT", "SIGTERM"] as const) {
  process.on(name, async () => {
    interrupted = true;
    await Promise.all([...openLabs].map((lab) => lab.stop()));
    process.exit(128 + constants.signals[name]);
  });
}

/** A temporary folder, loopback ports and processes. All are gone after `stop()`, or once this process ends. */
export class Lab {
  readonly dir = realpathSync(mkdtempSync(join(tmpdir(), "splitguard-lab-")));
  /** Whether servers flush to disk. Tests do not need it; benchmarks do. */
  readonly fsync: boolean;
  private readonly ports = new Ports();
  private readonly services: Service[] = [];
  private readonly cleanups: (() => unknown)[] = [];
  private readonly nameCounts = new Map<string, number>();
  private readonly reaper = spawn(process.execPath, [join(import.meta.dirname, "reaper.mjs"), this.dir], {
    detached: true,
    stdio: ["pipe", "ignore", "inherit"],
  });
  private stopped?: Promise<void>;

  constructor({ fsync = false } = {}) {
    this.fsync = fsync;
    chmodSync(this.dir, 0o755);
    this.reaper.unref();
    openLabs.add(this);
  }

  /** A free loopback port that stays this lab's, also while its server is down. */
  port(): Promise<number> {
    return this.ports.take();
  }

  /** `base` the first time, then `base-2` and so on. */
  uniqueName(base: string): string {
    const count = (this.nameCounts.get(base) ?? 0) + 1;
    this.nameCounts.set(base, count);
    return count === 1 ? base : `${base}-${count}`;
  }

  /** Makes a folder in the lab, and returns its full path. */
  mkdir(name: string, { unprivileged = false } = {}): string {
    const path = join(this.dir, name);
    mkdirSync(path, { recursive: true });
    if (unprivileged) {
      // Private, since PostgreSQL trusts whoever reaches its Unix socket.
      chmodSync(path, 0o700);
      this.giveToServerUser(path);
    }
    return path;
  }

  /** Writes a file in the lab, and returns its full path. */
  write(name: string, content: string | Uint8Array, { mode = 0o644, unprivileged = false } = {}): string {
    const path = join(this.dir, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content, { mode });
    if (unprivileged) this.giveToServerUser(path);
    return path;
  }

  giveToServerUser(path: string): void {
    if (serverUser) chownSync(path, serverUser.uid, serverUser.gid);
  }

  /** Prepares a long-running program without starting it. */
  service(name: string, command: string[], options: RunOptions = {}): Service {
    const unique = this.uniqueName(`${name}.log`);
    const service = new Service({
      name,
      command: this.commandLine(command, options),
      cwd: this.dir,
      env: this.environment(options),
      logFile: join(this.mkdir("logs"), unique),
      report: (event) => this.report(event),
    });
    this.services.push(service);
    return service;
  }

  /** Starts a long-running program. */
  spawn(name: string, command: string[], options: RunOptions = {}): Service {
    return this.service(name, command, options).start();
  }

  /** Runs a program to its end. A non-zero exit throws, with its output, unless `reject` is false. */
  async run(
    command: string[],
    options: RunOptions & { input?: string; reject?: boolean; timeoutMs?: number } = {},
  ): Promise<{ exitCode: number | undefined; stdout: string; stderr: string }> {
    const [program = "", ...args] = this.commandLine(command, options);
    const running = execa(program, args, {
      cwd: this.dir,
      env: this.environment(options),
      extendEnv: false,
      detached: true,
      input: options.input ?? "",
      reject: options.reject ?? true,
      timeout: options.timeoutMs ?? 300_000,
    });
    if (running.pid) this.report({ started: running.pid });
    try {
      const { exitCode, stdout, stderr } = await running;
      return { exitCode, stdout, stderr };
    } finally {
      if (running.pid) this.report({ ended: running.pid });
    }
  }

  /** Runs at `stop()`, last in first out, while the servers are still up. For clients and in-process servers. */
  defer(cleanup: () => unknown): void {
    this.cleanups.unshift(cleanup);
  }

  /** Runs after the servers have ended, even if this process was killed. For `ip netns delete` and the like. */
  deferCommand(command: string[]): void {
    this.report({ command });
  }

  /** Has the lab end whichever postmaster runs in this folder, since Patroni's outlive their parent. */
  adoptPostmaster(dataDir: string): void {
    this.report({ dataDir });
  }

  /** The end of every program's log, to explain a failure. */
  logs(lines = 20): string {
    return this.services.map((service) => service.logTail(lines)).join("\n");
  }

  stop(): Promise<void> {
    this.stopped ??= this.cleanUp();
    return this.stopped;
  }

  private async cleanUp(): Promise<void> {
    try {
      for (const cleanup of this.cleanups) await cleanup();
    } finally {
      this.reaper.ref();
      this.reaper.stdin.end();
      await once(this.reaper, "exit");
      this.ports.release();
      openLabs.delete(this);
    }
  }

  private report(event: { started?: number; ended?: number; dataDir?: string; command?: string[] }): void {
    if (this.reaper.stdin.writable) this.reaper.stdin.write(`${JSON.stringify(event)}\n`);
    // Set-up that was still under way when the lab stopped must not leave a process behind.
    else if (event.started) process.kill(-event.started, "SIGKILL");
  }

  private commandLine(command: string[], { prefix = [], unprivileged }: RunOptions): string[] {
    if (!unprivileged || !serverUser) return [...prefix, ...command];
    return [
      ...prefix,
      "setpriv",
      `--reuid=${serverUser.uid}`,
      `--regid=${serverUser.gid}`,
      "--clear-groups",
      ...command,
    ];
  }

  private environment({ env, unprivileged }: RunOptions): NodeJS.ProcessEnv {
    const inherited = Object.entries(process.env).filter(([name]) => !FOREIGN_SETTING.test(name));
    return { ...Object.fromEntries(inherited), LC_ALL: "C.UTF-8", ...(unprivileged && { HOME: this.dir }), ...env };
  }
}
