import type { Feature, Runtime } from "../runtime.ts";

export function alertsFeature(_runtime: Runtime): Feature {
  return {};
}
