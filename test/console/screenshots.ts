/**
 * Pictures of the console during a real incident: `npx tsx test/console/screenshots.ts DIR`.
 * docs/console.png is its incident-desktop-light.png.
 */
import { join } from "node:path";
import { DESKTOP, openConsole, PHONE, startBrowser } from "../../lab/browser.ts";
import { Lab, startEtcd, startLedger, startShard, startSplitguard } from "../../lab/index.ts";
import { waitForIncident } from "../slack/split.ts";

const dir = process.argv[2] ?? ".";
const lab = new Lab();
try {
  const etcd = await startEtcd(lab, { members: 1 });
  const names = (...all: string[]) => all.map((name) => ({ name }));
  const [orders, billing] = await Promise.all([
    startShard(lab, { etcd, scope: "orders_07", nodes: names("db-a", "db-b", "db-c"), ttl: 20 }),
    startShard(lab, { etcd, scope: "billing", nodes: names("db-d", "db-e"), ttl: 20 }),
  ]);
  const splitguard = await startSplitguard(lab, { etcd, provision: [orders, billing], config: { mode: "approve" } });
  const browser = await startBrowser(lab);
  const shoot = async (routes: Record<string, string>) => {
    for (const [device, options] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
      const page = await openConsole(browser, splitguard, { ...options, deviceScaleFactor: 1.5 });
      await page.getByText("Live").waitFor();
      for (const [name, route] of Object.entries(routes)) {
        await page.goto(`${splitguard.url}/#${route}`);
        await page.waitForTimeout(1500);
        for (const colorScheme of ["light", "dark"] as const) {
          await page.emulateMedia({ colorScheme });
          await page.screenshot({
            path: join(dir, `${name}-${device}-${colorScheme}.png`),
            fullPage: name !== "incident" || device === "phone",
          });
        }
      }
      await page.close();
    }
  };

  await splitguard.waitWatching(orders);
  const old = await orders.leader();
  await (await startLedger(old.postgres, { rate: 10 })).waitForAcks(10);
  old.freeze();
  const successor = await orders.leader({ not: old });
  await startLedger(successor.postgres, { rate: 4 });
  const { id, plan } = await waitForIncident(
    splitguard,
    "commits on both sides",
    ({ plan, reconciliation }) => plan?.status === "waiting" && reconciliation?.commits?.[successor.name],
  );
  await shoot({ incident: `/incidents/${id}`, fleet: "/", shard: "/shards/orders_07" });
  await splitguard.api(`/api/v1/incidents/${id}/approve`, { json: { plan: plan?.id } });
  await waitForIncident(splitguard, "the lost rows", ({ reconciliation }) => reconciliation?.lost);
  await shoot({ fenced: `/incidents/${id}`, report: `/incidents/${id}/report`, audit: "/audit" });
} finally {
  await lab.stop();
}
