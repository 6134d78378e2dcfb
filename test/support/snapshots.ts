/** Builders for the pure core's input. By default everything is fresh, trusted and of one lineage. */

export const NOW_MS = 10_000;

export function primary(name, server = {}, rest = {}) {
  return {
    name,
    member: name,
    address: `${name}:5432`,
    lastRole: "primary",
    standing: { registered: true, agent: "primary" },
    server: {
      sampledAtMs: NOW_MS - 20,
      serverId: name,
      lineage: "1",
      version: "15",
      role: "primary",
      writable: true,
      timeline: 1,
      positionBytes: 100,
      transactions: 10,
      ...server,
    },
    ...rest,
  };
}

export function standby(name, server = {}, rest = {}) {
  const standing = { registered: true, agent: "other" };
  return primary(
    name,
    { role: "standby", writable: false, streaming: true, ...server },
    { lastRole: "standby", standing, ...rest },
  );
}

export const AGENT_GONE = { standing: { registered: false, agent: "silent" } };

export function unseen(name, rest = {}) {
  return { ...primary(name), server: undefined, error: "timeout", ...AGENT_GONE, ...rest };
}

export function fenced(name, kind = "last-writer", server = {}, rest = {}) {
  return primary(name, { writable: false, fence: { kind, incident: "i1", node: name }, ...server }, rest);
}

/** `leadership: null` is a cluster with no authority. */
export function snapshot(nodes, leadership = {}) {
  const usual = {
    trust: "quorum",
    askedAtMs: NOW_MS - 10,
    holder: "a",
    term: "t1",
    termSeenAtMs: 0,
    paused: false,
    standbyCluster: false,
    failsafe: "off",
    lineage: "1",
  };
  return {
    cluster: "shard",
    engine: "postgres",
    atMs: NOW_MS,
    nodes,
    leadership: leadership ? { ...usual, ...leadership } : undefined,
  };
}

export const VACANT = { holder: undefined, term: "vacant" };

export function situation(seen, rest = {}) {
  return {
    snapshot: seen,
    mode: "auto",
    triggered: true,
    incidents: [],
    journalWritable: true,
    outsideLayer: false,
    bounds: { inCluster: 0, maxInCluster: 3, otherClusters: 0, maxClusters: 4 },
    lastStepAtMs: 0,
    wallMs: 0,
    ...rest,
  };
}
