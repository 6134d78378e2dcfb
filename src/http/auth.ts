import { createHash } from "node:crypto";
import type { Config, TOKEN_ROLES } from "../config/schema.ts";
import type { Secret } from "../config/secret.ts";

export type Role = (typeof TOKEN_ROLES)[number] | "admin";
export type Access = Role | "open";

export interface Actor {
  readonly name: string;
  readonly role: Role;
}

declare module "fastify" {
  interface FastifyContextConfig {
    /** The least role that may call the route. */
    access?: Access | (() => Access);
  }
  interface FastifyRequest {
    /** Set on every route that is not open. */
    actor: Actor;
  }
}

/** Options of a route that needs this role. */
export const viewer = { config: { access: "viewer" } } as const;
export const operator = { config: { access: "operator" } } as const;

export function mayAccess({ role }: Actor, access: Role): boolean {
  return role === "admin" || role === access || (role === "operator" && access === "viewer");
}

/** Tokens are looked up by their hash, so the time taken tells nothing about them. */
const hashOf = (token: string) => createHash("sha256").update(token.trim()).digest("hex");

export class Tokens {
  readonly #actors: Map<string, Actor>;

  constructor(admin: Secret, named: Config["tokens"]) {
    this.#actors = new Map<string, Actor>([
      [hashOf(admin.reveal()), { name: "admin", role: "admin" }],
      ...named.map(({ name, role, token_file }) => [hashOf(token_file.reveal()), { name, role }] as const),
    ]);
  }

  actorOf(authorization: string | undefined): Actor | undefined {
    const token = /^Bearer +(\S.*)$/i.exec(authorization ?? "")?.[1];
    return token === undefined ? undefined : this.#actors.get(hashOf(token));
  }
}
