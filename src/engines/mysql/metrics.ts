import type { Feature, Runtime } from "../../runtime.ts";

export function mysqlMetricsFeature(_runtime: Runtime): Feature {
  return {};
}
