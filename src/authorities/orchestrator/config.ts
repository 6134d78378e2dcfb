import { z } from "zod";
import { type FileFields, httpUrls } from "../../config/fields.ts";

export const orchestratorSchema = (fields: FileFields) =>
  z.strictObject({
    name: z.string().min(1).default("orchestrator"),
    /** Every raft node by its own address, with any URLPrefix. A majority of them must name the same leader. */
    urls: httpUrls.transform((urls) => urls.map((url) => url.replace(/\/api$/, ""))),
    login: fields.login.optional(),
    tls: fields.tls.optional(),
  });

export type OrchestratorSettings = z.output<ReturnType<typeof orchestratorSchema>>;
