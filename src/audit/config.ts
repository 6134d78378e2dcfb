import { z } from "zod";
import { duration, type FileFields } from "../config/fields.ts";
import { CHECKS } from "./finding.ts";

export const auditSchema = (fields: FileFields) =>
  z
    .strictObject({
      interval: duration.refine((ms) => ms >= 1000, "must be at least 1s").prefault("10m"),
      /** Copies of what no API shows, such as patroni.yml and haproxy.cfg. */
      files: z.array(fields.path).default([]),
      /** Each zone's hosts, nodes and store members. */
      zones: z.record(z.string(), z.array(z.string())).default({}),
      /** The addresses from which clients may connect to a primary. */
      proxies: z
        .array(z.union([z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()], "expected an IP address or a CIDR range"))
        .default([]),
      waivers: z
        .array(
          z.strictObject({
            check: z.enum(CHECKS),
            subject: z.string().optional(),
            reason: z.string().trim().min(1),
            until: z.union([z.iso.date(), z.iso.datetime({ offset: true })], "expected a date, such as 2030-01-31"),
          }),
        )
        .default([]),
    })
    .prefault({});

export type AuditSettings = z.output<ReturnType<typeof auditSchema>>;
