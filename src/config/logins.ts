import { z } from "zod";
import { type HostPort, splitAddress } from "../support/address.ts";
import { type FileFields, type Login, tlsOptions } from "./fields.ts";

/** The `postgres` and `mysql` sections. A cluster's own section overrides it key by key. */
export const loginsSchema = ({ login, tls }: FileFields) =>
  z.strictObject({
    monitor: login.optional(),
    fencer: login.optional(),
    evidence: login.optional(),
    replay: login.optional(),
    /** MySQL only: an existing account with which a former primary follows the new one. */
    replication: login.optional(),
    /** PostgreSQL only: where splitguard logs in and keeps its functions. */
    database: z.string().min(1).optional(),
    tls: tls.optional(),
  });

export type Logins = z.output<ReturnType<typeof loginsSchema>>;

/** All that one connection needs, as plain data that can be sent to a child process. It holds secrets: never log it. */
export interface Endpoint extends HostPort {
  user: string;
  password?: string;
  database?: string;
  /** The fencer's login, which on PostgreSQL gets past a fence only by asking to. */
  fencer?: boolean;
  tls?: ReturnType<typeof tlsOptions>;
}

export function endpointFor(address: string, login: Login, { database, tls, fencer }: Logins): Endpoint {
  return {
    ...splitAddress(address),
    user: login.user,
    password: login.password_file?.reveal(),
    database,
    fencer: login.user === fencer?.user,
    tls: tls && tlsOptions(tls),
  };
}
