import type { FastifyInstance } from "fastify";
import type { Registry } from "prom-client";
import type { Config } from "./config/schema.ts";
import type { Reconciler } from "./playbooks/context.ts";
import type { Watchdog } from "./watchdog.ts";

/** What a running server offers to its features. */
export interface Runtime extends Watchdog {
  /** The present config: a reload replaces it, so read it when it is needed. */
  readonly config: Config;
  readonly registry: Registry;
}

/** A part of `serve` beside the watchdog itself. */
export interface Feature {
  /** Each route states who may call it, as `config: { access }`. With none stated, only the administrator may. */
  routes?(app: FastifyInstance): void | Promise<void>;
  start?(): void | Promise<void>;
  reloaded?(): void | Promise<void>;
  /** Ends slow work ahead of `stop`, while the clusters are still guarded. */
  windDown?(): Promise<void>;
  stop?(): void | Promise<void>;
  readonly reconciler?: Reconciler;
}
