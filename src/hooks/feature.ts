import type { Feature, Runtime } from "../runtime.ts";

export function hooksFeature(_runtime: Runtime): Feature {
  return {};
}
