import type { Feature, Runtime } from "../runtime.ts";

export function consoleFeature(_runtime: Runtime): Feature {
  return {};
}
