import type { Feature, Runtime } from "../runtime.ts";

export function drillsFeature(_runtime: Runtime): Feature {
  return {};
}
