import { dirname, resolve } from "node:path";
import { type PatroniFile, postgresqlOf, type Section, sectionOf, textOf } from "../audit/files/patroni.ts";
import type { ConfigFile } from "../audit/files/read.ts";
import { isTrue } from "../authorities/patroni/keys.ts";
import type { Mode } from "../core/incident.ts";
import type { EngineName } from "../core/snapshot.ts";
import { splitAddress } from "../support/address.ts";
import { UserError } from "../support/errors.ts";

/** What a manager's own file says about reaching it. */
export interface Source {
  readonly engine: EngineName;
  /** The `patroni` or `orchestrator` section. */
  readonly manager: Section;
  readonly databaseTls?: Section;
  /** Files to write beside the config, with the secrets that were found. */
  readonly secrets?: Readonly<Record<string, string | undefined>>;
}

const SECRETS = "secrets";
const LOGINS = ["monitor", "fencer", "evidence", "replay"];

/** The config, and its secret files. A secret that is undefined is to be made up. */
export function draftConfig(
  { engine, manager, databaseTls, secrets }: Source,
  mode: Mode,
): { config: Section; secrets: Record<string, string | undefined> } {
  const logins = LOGINS.map(
    (purpose) => [purpose, { user: `splitguard_${purpose}`, password_file: `${SECRETS}/${purpose}.pw` }] as const,
  );
  const tokens = [
    { name: "alertmanager", role: "webhook", token_file: `${SECRETS}/webhook.token` },
    { name: "database-hosts", role: "hook", token_file: `${SECRETS}/hook.token` },
  ];
  const token_file = `${SECRETS}/admin.token`;
  const fresh = [
    token_file,
    ...tokens.map((token) => token.token_file),
    ...logins.map(([, login]) => login.password_file),
  ];
  return {
    config: {
      mode,
      listen: "127.0.0.1:10432",
      data_dir: "data",
      token_file,
      tokens,
      [engine]: { ...Object.fromEntries(logins), tls: databaseTls },
      [engine === "postgres" ? "patroni" : "orchestrator"]: manager,
    },
    secrets: {
      ...Object.fromEntries(fresh.map((file) => [file, undefined])),
      ...Object.fromEntries(Object.entries(secrets ?? {}).filter(([, value]) => value)),
    },
  };
}

export function sourceOf(file: ConfigFile): Source {
  if (file.kind === "patroni") return fromPatroni(file);
  if (file.kind === "orchestrator") return fromOrchestrator(file.settings);
  throw new UserError(`${file.path}: init reads a patroni.yml or orchestrator's JSON, and this is a ${file.kind} file`);
}

function tlsOf(path: string, ca: unknown, cert?: unknown, key?: unknown): Section | undefined {
  const [ca_file, cert_file, key_file] = [ca, cert, key].map(
    (value) => textOf(value) && resolve(dirname(path), String(value)),
  );
  return ca_file || cert_file ? { ca_file, cert_file, key_file } : undefined;
}

function skippingVerification(skips: boolean, tls: Section | undefined): Section | undefined {
  return skips ? { ...tls, insecure_skip_verify: true } : tls;
}

function loginOf(user: unknown, secret: string): Section | undefined {
  return textOf(user) ? { user: textOf(user), password_file: `${SECRETS}/${secret}` } : undefined;
}

function fromPatroni({ path, document, dynamic, store }: PatroniFile): Source {
  if (!store)
    throw new UserError(
      `${path}: it has no etcd3 or consul section; run init without a file to be asked for the store`,
    );
  if (store.kind !== "etcd3" && store.kind !== "consul") {
    const why =
      store.kind === "etcd"
        ? "etcd's v2 API, whose keys v3 clients cannot see; move it to etcd3"
        : `${store.kind}, which splitguard cannot read`;
    throw new UserError(`${path}: Patroni uses ${why}. Its clusters can be listed by hand; see docs/configuration.md`);
  }
  const { section } = store;
  const urls = store.urls.length > 0 || store.kind === "etcd3" ? store.urls : ["http://127.0.0.1:8500"];
  if (urls.length === 0)
    throw new UserError(`${path}: its etcd3 section names no host; run init without a file to be asked for them`);
  const tls = tlsOf(path, section.cacert, section.cert, section.key);
  const [restapi, ctl] = [sectionOf(document.restapi), sectionOf(document.ctl)];
  const restLogin = sectionOf(ctl.authentication ?? restapi.authentication);
  const rest_api = {
    login: loginOf(restLogin.username, "patroni.pw"),
    tls: skippingVerification(
      isTrue(ctl.insecure),
      tlsOf(path, ctl.cacert ?? restapi.cafile, ctl.certfile, ctl.keyfile),
    ),
  };
  const postgresql = postgresqlOf(dynamic, document);
  const rootCertificate = sectionOf(sectionOf(postgresql.authentication).replication).sslrootcert;
  return {
    engine: "postgres",
    manager: {
      ...(store.kind === "consul"
        ? {
            consul: {
              urls,
              token_file: textOf(section.token) && `${SECRETS}/consul.token`,
              datacenter: textOf(section.dc),
              // Patroni checks Consul's certificate all the same when it is given an authority.
              tls: skippingVerification(!isTrue(section.verify ?? true) && !section.cacert, tls),
            },
          }
        : { etcd: urls, login: loginOf(section.username, "etcd.pw"), tls }),
      namespace: textOf(document.namespace) ?? "/service",
      rest_api: rest_api.login || rest_api.tls ? rest_api : undefined,
    },
    // With no authority to check against, it encrypts as Patroni's own connections do.
    databaseTls: isTrue(postgresql.parameters.ssl)
      ? (tlsOf(path, rootCertificate) ?? { insecure_skip_verify: true })
      : undefined,
    secrets: {
      [`${SECRETS}/etcd.pw`]: textOf(section.password),
      [`${SECRETS}/consul.token`]: textOf(section.token),
      [`${SECRETS}/patroni.pw`]: textOf(restLogin.password),
    },
  };
}

function fromOrchestrator(settings: Section): Source {
  const listen = splitAddress(textOf(settings.listenaddress) ?? ":3000");
  const raftNodes =
    settings.raftenabled === true && Array.isArray(settings.raftnodes) ? settings.raftnodes.map(String) : [];
  const hosts =
    raftNodes.length > 0
      ? raftNodes.map((node) => node.replace(/:\d+$/, ""))
      : [listen.host.replace(/^(0\.0\.0\.0)?$/, "127.0.0.1")];
  const scheme = settings.usessl === true ? "https" : "http";
  const usesPassword = /^(basic|multi)$/i.test(textOf(settings.authenticationmethod) ?? "");
  return {
    engine: "mysql",
    manager: {
      urls: [...new Set(hosts)].map((host) => `${scheme}://${host}:${listen.port}${textOf(settings.urlprefix) ?? ""}`),
      login: usesPassword ? loginOf(settings.httpauthuser, "orchestrator.pw") : undefined,
    },
    secrets: { [`${SECRETS}/orchestrator.pw`]: usesPassword ? textOf(settings.httpauthpassword) : undefined },
  };
}
