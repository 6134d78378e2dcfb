import { type ChildProcess, spawn } from "node:child_process";
import { appendFileSync, closeSync, openSync, readFileSync } from "node:fs";
import { signal } from "./process-table.mjs";
import { Hopeless, waitFor } from "./wait.ts";

export interface ServiceSpec {
  name: string;
  command: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
  logFile: string;
  report(event: { started: number } | { ended: number }): void;
}

/** A long-running program that can be stopped, frozen and started again. Its log spans all its runs. */
export class Service {
  private child?: ChildProcess;
  private ended: Promise<void> = Promise.resolve();

  constructor(readonly spec: ServiceSpec) {
    appendFileSync(spec.logFile, "");
  }

  get running(): boolean {
    return this.child !== undefined;
  }

  get pid(): number {
    if (this.child?.pid === undefined) throw new Error(`${this.spec.name} is not running`);
    return this.child.pid;
  }

  start(): this {
    if (this.child) return this;
    const { command, cwd, env, logFile, report } = this.spec;
    const [program = "", ...args] = command;
    const log = openSync(logFile, "a");
    // Its own process group keeps the terminal's Ctrl-C away from it: the lab decides how it ends.
    const child = spawn(program, args, { cwd, env, detached: true, stdio: ["ignore", log, log] });
    closeSync(log);
    const { pid } = child;
    if (pid) report({ started: pid });
    this.child = child;
    this.ended = new Promise((resolve) => {
      child.once("error", (error) => appendFileSync(logFile, `${error.message}\n`));
      child.once("close", () => {
        if (pid) report({ ended: pid });
        this.child = undefined;
        resolve();
      });
    });
    return this;
  }

  signal(name: NodeJS.Signals): void {
    signal(this.pid, name);
  }

  freeze(): void {
    this.signal("SIGSTOP");
  }

  thaw(): void {
    this.signal("SIGCONT");
  }

  /** Signals this one process, not its children, and waits for it to end. */
  async stop(name: NodeJS.Signals = "SIGTERM"): Promise<void> {
    if (this.child?.pid) {
      this.signal(name);
      this.thaw();
    }
    await this.ended;
  }

  kill(): Promise<void> {
    return this.stop("SIGKILL");
  }

  log(): string {
    return readFileSync(this.spec.logFile, "utf8");
  }

  logTail(lines = 20): string {
    return `--- end of the log of ${this.spec.name}\n${this.log().trimEnd().split("\n").slice(-lines).join("\n")}`;
  }

  /** Like `waitFor`, but gives up as soon as the program ends, and shows its log on failure. */
  async waitUntil(what: string, condition: () => unknown, timeoutMs = 90_000): Promise<void> {
    const whileRunning = () => {
      if (!this.running) throw new Hopeless("it has ended");
      return condition();
    };
    await waitFor(`${this.spec.name} ${what}`, whileRunning, timeoutMs).catch((error: Error) => {
      throw new Error(`${error.message}\n${this.logTail()}`);
    });
  }
}
