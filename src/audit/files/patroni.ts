import { boolYaml11Tag, load, NOT_RESOLVED, YAML11_SCHEMA } from "js-yaml";

export type Section = Readonly<Record<string, unknown>>;

/** PyYAML's booleans are YAML 1.1's, but for a bare y or n. */
const PYYAML = YAML11_SCHEMA.withTags({
  ...boolYaml11Tag,
  resolve: (source, ...rest) => (/^[yn]$/i.test(source) ? NOT_RESOLVED : boolYaml11Tag.resolve(source, ...rest)),
});

const STORES = ["etcd3", "etcd", "consul", "zookeeper", "exhibitor", "kubernetes", "raft"] as const;
const DEFAULT_PORTS: Partial<Record<(typeof STORES)[number], number>> = { etcd3: 2379, etcd: 2379, consul: 8500 };

export interface PatroniFile {
  readonly kind: "patroni";
  readonly path: string;
  readonly document: Section;
  readonly scope?: string;
  readonly name?: string;
  /** `bootstrap.dcs`, which becomes the dynamic configuration. Patroni ignores these keys anywhere else. */
  readonly dynamic: Section;
  readonly store?: {
    readonly kind: (typeof STORES)[number];
    readonly section: Section;
    readonly urls: readonly string[];
  };
}

export function sectionOf(value: unknown): Section {
  return typeof value === "object" && value !== null && !Array.isArray(value) ? (value as Section) : {};
}

export function textOf(value: unknown): string | undefined {
  return typeof value === "string" || typeof value === "number" ? String(value) : undefined;
}

/** As Patroni reads it: YAML 1.1, and the last of two equal keys wins. */
export function parsePatroniYaml(text: string): Section {
  return sectionOf(load(text, { schema: PYYAML, json: true, maxDepth: 50 }));
}

export function patroniFile(path: string, document: Section): PatroniFile {
  const kind = STORES.find((name) => document[name] !== undefined && document[name] !== null);
  const section = sectionOf(kind && document[kind]);
  return {
    kind: "patroni",
    path,
    document,
    scope: textOf(document.scope),
    name: textOf(document.name),
    dynamic: sectionOf(sectionOf(document.bootstrap).dcs),
    store: kind && { kind, section, urls: storeUrls(section, DEFAULT_PORTS[kind]) },
  };
}

/** Each once, without credentials. Patroni takes the first of proxy, url, hosts and host that is there. */
function storeUrls(section: Section, defaultPort: number | undefined): string[] {
  const given = section.proxy ?? section.url ?? section.hosts ?? section.host;
  const scheme = textOf(section.protocol ?? section.scheme) ?? "http";
  const urls = [given].flat().flatMap((entry) =>
    (textOf(entry) ?? "").split(",").flatMap((part) => {
      const text = part.trim().includes("://") ? part.trim() : `${scheme}://${part.trim()}`;
      if (!URL.canParse(text)) return [];
      const { protocol, hostname } = new URL(text);
      const port = /:(\d+)\/?$/.exec(text)?.[1] ?? textOf(section.port) ?? defaultPort;
      return [`${protocol}//${hostname}${port ? `:${port}` : ""}`];
    }),
  );
  return [...new Set(urls)];
}

/** The local `postgresql` section over the dynamic one. */
export function postgresqlOf(dynamic: Section, local: Section = {}): Section & { parameters: Section } {
  const [shared, own] = [sectionOf(dynamic.postgresql), sectionOf(local.postgresql)];
  return { ...shared, ...own, parameters: { ...sectionOf(shared.parameters), ...sectionOf(own.parameters) } };
}
