import { readdirSync } from "node:fs";
import { pathOf, read } from "../rules/shipped.ts";

export const dashboards = readdirSync(pathOf("dashboards"))
  .filter((file) => file.endsWith(".json"))
  .map((file) => JSON.parse(read(`dashboards/${file}`)));

/** Every query in the committed JSON, annotations included. */
export const panelQueries: { panel: string; expr: string }[] = dashboards.flatMap(({ uid, panels, annotations }) => [
  ...panels
    .flatMap((panel) => [panel, ...(panel.panels ?? [])])
    .flatMap(({ title, targets = [] }) => targets.map(({ expr }) => ({ panel: `${uid}: ${title}`, expr }))),
  ...annotations.list.map(({ name, expr }) => ({ panel: `${uid}: ${name}`, expr })),
]);

/** As Grafana would send it. */
export const interpolated = (expr: string, cluster: string) =>
  expr
    .replaceAll('=~"$cluster"', '=~".+"')
    .replaceAll("$cluster", cluster)
    .replaceAll("$__rate_interval", "1m")
    .replaceAll("$__range", "1h");
