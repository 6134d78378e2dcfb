import type { Logger } from "pino";

export type Log = Pick<Logger, "debug" | "info" | "warn" | "error">;

/** For one-shot commands, which report through their own output. */
export const silentLog: Log = { debug() {}, info() {}, warn() {}, error() {} };
