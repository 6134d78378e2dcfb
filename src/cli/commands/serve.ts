import { type Command, Option } from "commander";
import { messageOf, UserError } from "../../support/errors.ts";
import { type CommonOptions, command, configOf } from "../command.ts";
import { print } from "../output.ts";

const MAX_HELD_LOG_BYTES = 1 << 20;
/**
 * The server runs much code a little, and makes only short-lived garbage. Collecting that on several threads,
 * inlining, and optimizing the HTTP parser's WebAssembly each cost more CPU and memory than they save.
 */
const V8_FLAGS = ["--no-parallel-scavenge", "--no-turbo-inlining", "--no-wasm-dynamic-tiering", "--no-wasm-tier-up"];

interface ServeOptions extends CommonOptions {
  "web.listenAddress"?: string;
  "config.check"?: boolean;
  "log.level": string;
}

export function register(program: Command): void {
  command(program, "serve", "run the exporter, the webhook, the playbooks and the console")
    .option("--web.listen-address <host:port>", "listen here instead of at the config's address")
    .option("--config.check", "check the config and exit")
    .addOption(
      new Option("--log.level <level>", "the least level to log")
        .choices(["debug", "info", "warn", "error"])
        .default("info"),
    )
    .action(serve);
}

async function serve(options: ServeOptions): Promise<void> {
  if (options["config.check"]) {
    await configOf(options);
    return print(`${options["config.file"]} is valid.`);
  }
  const { setFlagsFromString } = await import("node:v8");
  for (const flag of V8_FLAGS) setFlagsFromString(flag);
  const [{ default: pino }, { startApp }, { address }] = await Promise.all([
    import("pino"),
    import("../../app.ts"),
    import("../../config/fields.ts"),
  ]);
  const listen = options["web.listenAddress"];
  if (!address.optional().safeParse(listen).success) throw new UserError("--web.listen-address: expected host:port");
  // A log on a full disk is held back, up to a limit, and must not end the server.
  const destination = pino.destination({ dest: 1, sync: true, maxLength: MAX_HELD_LOG_BYTES }).on("error", () => {});
  const log = pino(
    {
      level: options["log.level"],
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    destination,
  );
  // One shard's odd input must not end the watch over all the others.
  process.on("unhandledRejection", (error) =>
    log.error({ error: error instanceof Error ? error.stack : messageOf(error) }, "a background task failed"),
  );

  // A file size limit is a full disk like any other.
  process.on("SIGXFSZ", () => {});

  const starting = startApp(options["config.file"], listen, log);
  // A failed reload has logged its cause.
  process.on("SIGHUP", () => starting.then((app) => app.reload()).catch(() => {}));
  const signalled = new Promise((resolve) => process.once("SIGTERM", resolve).once("SIGINT", resolve));
  const app = await starting;
  log.info({ signal: await signalled }, "stopping once the steps under way are done");
  await app.stop();
}
