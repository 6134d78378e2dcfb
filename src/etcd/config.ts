import type { Login, Tls } from "../config/fields.ts";

export interface EtcdSettings {
  readonly endpoints: readonly string[];
  readonly login?: Login;
  readonly tls?: Tls;
}
