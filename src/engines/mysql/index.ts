import type { EngineModule } from "../engine.ts";

const unsupported = (): never => {
  throw new Error("MySQL is not supported");
};

export const engineModule: EngineModule = {
  engine: unsupported,
  provisioner: { script: unsupported, provision: unsupported, deprovision: unsupported },
};
