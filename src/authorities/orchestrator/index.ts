import { systemClock } from "../../support/clock.ts";
import type { Authority, AuthorityMemory } from "../authority.ts";
import { OrchestratorApi } from "./api.ts";
import { OrchestratorAuthority } from "./authority.ts";
import type { OrchestratorSettings } from "./config.ts";

export function orchestratorAuthority(settings: OrchestratorSettings, memory: AuthorityMemory): Authority {
  return new OrchestratorAuthority(settings, new OrchestratorApi(settings), memory, systemClock);
}
