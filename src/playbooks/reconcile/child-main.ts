import { getOneMessage, sendMessage } from "execa";
import { messageOf } from "../../support/errors.ts";
import { TASKS, type TaskName } from "./tasks.ts";

// Its parent is gone, and the next one starts the work again: two must never write one bundle.
process.once("disconnect", () => process.exit(1));
process.once("SIGTERM", () => process.exit(1));

const { name, input } = (await getOneMessage()) as { name: TaskName; input: never };
await sendMessage(
  await TASKS[name](input).then(
    (result) => ({ result }),
    (error) => ({ error: messageOf(error) }),
  ),
);
process.exit(0);
