export { Alertmanager, startAlertmanager } from "./alertmanager.ts";
export { type Certificates, makeCertificates } from "./certificates.ts";
export { Etcd, type EtcdMember, type EtcdOptions, startEtcd } from "./etcd.ts";
export { Lab, type RunOptions, serverUser } from "./lab.ts";
export { APP, createLedgerTable, Ledger, type LedgerOptions, startLedger } from "./ledger.ts";
export { merge, type Tree } from "./merge.ts";
export { Metrics } from "./metrics.ts";
export { type Page, type Pager, startPager } from "./pager.ts";
export { Shard, type ShardOptions, startShard } from "./patroni.ts";
export { type NodeOptions, PatroniNode } from "./patroni-node.ts";
export { Postgres, type PostgresOptions, startPostgres } from "./postgres.ts";
export { ADMIN, PostgresServer } from "./postgres-server.ts";
export { isRoot, postgresBinDir, program, programDir, repositoryDir } from "./programs.ts";
export { Prometheus, type PrometheusOptions, startPrometheus } from "./prometheus.ts";
export { Service } from "./service.ts";
export { type Monitoring, startShippedMonitoring } from "./shipped-monitoring.ts";
export {
  clusterOf,
  loginFor,
  prepareSplitguard,
  SPLITGUARD,
  Splitguard,
  type SplitguardOptions,
  startSplitguard,
} from "./splitguard.ts";
export { waitFor } from "./wait.ts";
