import type { EngineName } from "../core/snapshot.ts";
import type { EngineModule } from "./engine.ts";

/** A fleet pays memory and start-up time only for the drivers that it uses. */
export async function loadEngine(name: EngineName): Promise<EngineModule> {
  return (await (name === "postgres" ? import("./postgres/index.ts") : import("./mysql/index.ts"))).engineModule;
}
