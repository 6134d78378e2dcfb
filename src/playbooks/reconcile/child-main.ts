import { once } from "node:events";
import type { EngineName } from "../../core/snapshot.ts";
import { recoveryEngine } from "../../recovery/engines.ts";
import { messageOf } from "../../support/errors.ts";
import { TASKS, type TaskName } from "./tasks.ts";

// Its parent is gone, and the next one starts the work again: two must never write one bundle.
process.once("disconnect", () => process.exit(1));
process.once("SIGTERM", () => process.exit(1));

const order = once(process, "message");
const expected = process.argv[2] as EngineName | undefined;
// A failure to load is reported by the task that needs it.
if (expected) await recoveryEngine(expected).catch(() => {});

const [{ name, input }] = (await order) as [{ name: TaskName; input: never }];
const answer = await TASKS[name](input).then(
  (result) => ({ result }),
  (error) => ({ error: messageOf(error) }),
);
process.send?.(answer, () => process.exit(0));
