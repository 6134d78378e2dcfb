import { systemClock } from "../../support/clock.ts";
import type { Authority, AuthorityMemory } from "../authority.ts";
import { httpAgents } from "./agents.ts";
import { PatroniAuthority } from "./authority.ts";
import type { PatroniSettings } from "./config.ts";
import { consulStore } from "./consul-store.ts";
import { EtcdStore } from "./etcd-store.ts";

export function patroniAuthority(settings: PatroniSettings, memory: AuthorityMemory): Authority {
  const { name, etcd = [], consul, namespace, login, tls, rest_api } = settings;
  const store = consul
    ? consulStore({ tls, ...consul }, namespace)
    : new EtcdStore({ endpoints: etcd, login, tls }, namespace);
  return new PatroniAuthority(name, store, httpAgents(rest_api), memory, systemClock);
}
