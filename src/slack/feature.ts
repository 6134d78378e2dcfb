import type { Feature, Runtime } from "../runtime.ts";

export function slackFeature(_runtime: Runtime): Feature {
  return {};
}
