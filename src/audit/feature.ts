import type { Feature, Runtime } from "../runtime.ts";

export function auditFeature(_runtime: Runtime): Feature {
  return {};
}
