import type { Feature, Runtime } from "../../runtime.ts";

export function reconcileFeature(_runtime: Runtime): Feature {
  return {};
}
