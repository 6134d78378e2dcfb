import type { Feature, Runtime } from "../runtime.ts";

export function routersFeature(_runtime: Runtime): Feature {
  return {};
}
