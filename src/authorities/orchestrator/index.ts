import type { Authority, AuthorityMemory } from "../authority.ts";

export function orchestratorAuthority(_settings: { name: string }, _memory: AuthorityMemory): Authority {
  throw new Error("orchestrator is not supported");
}
