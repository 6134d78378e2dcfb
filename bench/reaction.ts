import { UserError } from "../src/support/errors.ts";
import { calm } from "./reaction/calm.ts";
import { leaseExpiry } from "./reaction/expiry.ts";
import { promotionByHand } from "./reaction/promotion.ts";
import { retakenLease } from "./reaction/retake.ts";

const PARTS = new Map([
  ["expiry", () => leaseExpiry(true)],
  ["together", () => leaseExpiry(false)],
  ["promotion", promotionByHand],
  ["calm", calm],
  ["retake", retakenLease],
]);

/** How fast splitguard fences, and whether it fences when it should not. BENCH_PARTS=expiry,retake picks parts. */
export async function run(): Promise<void> {
  console.log("The peer is postgres_exporter, Prometheus at 1 s, and Alertmanager with group_wait: 0s.");
  console.log("One client per shard commits 100 rows a second, overriding read-only defaults and synchronous_commit.");
  console.log("Figures are medians, with their range.");
  for (const name of process.env.BENCH_PARTS?.split(",") ?? PARTS.keys()) {
    const part = PARTS.get(name);
    if (!part) throw new UserError(`BENCH_PARTS: no part "${name}"; there are ${[...PARTS.keys()].join(", ")}`);
    console.log(`\n-- ${name}`);
    await part();
  }
}
