import { pictureOf } from "../../core/picture.ts";
import type { ServerSample } from "../../core/snapshot.ts";
import { type Emit, type Labels, perScrape, scrapedGauge } from "../../metrics/gauge.ts";
import type { Feature, Runtime } from "../../runtime.ts";
import { detailOf, errantTransactions, type MysqlDetail, referenceOf } from "./detail.ts";

interface Row {
  labels: Labels;
  server: ServerSample;
  detail: MysqlDetail;
  primary: ServerSample | undefined;
}

const semiSyncOf = ({ server, detail }: Row) => (server.writable ? detail.facts.semiSync : undefined);

const GAUGES: [name: string, help: string, collect: (row: Row, emit: Emit) => void][] = [
  [
    "errant_transactions",
    "Transactions that the node has and the primary lacks. On MariaDB it is an estimate.",
    ({ labels, server, primary }, emit) =>
      emit(labels, primary && primary !== server ? errantTransactions(server, primary) : undefined),
  ],
  [
    "replica_writable",
    "Whether a replica has read_only off.",
    ({ labels, server, detail }, emit) => {
      if (server.role === "standby") emit(labels, !detail.readOnly && !detail.facts.innodbReadOnly);
    },
  ],
  [
    "semi_sync_fallback",
    "On a primary with semi-synchronous replication: whether it has fallen back to asynchronous.",
    (row, emit) => emit(row.labels, semiSyncOf(row) && !semiSyncOf(row)?.active),
  ],
  [
    "semi_sync_replicas",
    "The replicas that acknowledge a semi-synchronous primary's commits.",
    (row, emit) => emit(row.labels, semiSyncOf(row)?.replicas),
  ],
  [
    "replication_thread_running",
    "Whether a channel's receiver (io) is connected, or its applier (sql) runs.",
    ({ labels, detail }, emit) => {
      for (const channel of detail.channels)
        for (const thread of ["io", "sql"] as const)
          emit({ ...labels, channel: channel.name, thread }, channel[thread]);
    },
  ],
  [
    "channel_lag_seconds",
    "A channel's lag, as the server measures it.",
    ({ labels, detail }, emit) => {
      for (const { name, lagSeconds } of detail.channels) emit({ ...labels, channel: name }, lagSeconds);
    },
  ],
  [
    "read_only",
    "Each of the flags that refuse writes or logins.",
    ({ labels, detail }, emit) => {
      emit({ ...labels, flag: "read_only" }, detail.readOnly);
      emit({ ...labels, flag: "super_read_only" }, detail.superReadOnly);
      emit({ ...labels, flag: "innodb_read_only" }, detail.facts.innodbReadOnly);
      emit({ ...labels, flag: "offline_mode" }, detail.offlineMode);
    },
  ],
];

export function mysqlMetricsFeature({ registry, fleet }: Runtime): Feature {
  const rows = perScrape(() =>
    fleet.clusters
      .filter(({ settings }) => settings.engine === "mysql")
      .flatMap((cluster) => {
        const picture = pictureOf(cluster.snapshot());
        const primary = referenceOf(picture);
        return picture.members.map(
          ({ name, server }): Row => ({
            labels: { cluster: cluster.name, node: name },
            server,
            detail: detailOf(server),
            primary,
          }),
        );
      }),
  );
  for (const [name, help, collect] of GAUGES) {
    scrapedGauge(registry, `splitguard_mysql_${name}`, help, (emit) => {
      for (const row of rows()) collect(row, emit);
    });
  }
  return {};
}
