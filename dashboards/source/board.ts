import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import { DATASOURCE, type Panel } from "./panels.ts";

export interface Board {
  uid: string;
  title: string;
  description: string;
  /** Whether the cluster variable takes one cluster or any number. */
  clusters: "one" | "many";
  from: string;
  rows: Record<string, Panel[]>;
}

export function build({ uid, title, description, clusters, from, rows }: Board): dashboard.Dashboard {
  const cluster = new dashboard.QueryVariableBuilder("cluster")
    .label("Cluster")
    .allowCustomValue(false)
    .datasource(DATASOURCE)
    .query("label_values(splitguard_cluster_info, cluster)")
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.NaturalAsc);
  if (clusters === "many")
    cluster.multi(true).includeAll(true).allValue(".+").current({ text: "All", value: "$__all" });

  const builder = new dashboard.DashboardBuilder(`splitguard: ${title}`)
    .uid(uid)
    .description(description)
    .tags(["splitguard"])
    .refresh("10s")
    .time({ from, to: "now" })
    .tooltip(dashboard.DashboardCursorSync.Crosshair)
    .withVariable(new dashboard.DatasourceVariableBuilder("datasource").label("Data source").type("prometheus"))
    .withVariable(cluster)
    .link(
      new dashboard.DashboardLinkBuilder("splitguard")
        .type(dashboard.DashboardLinkType.Dashboards)
        .tags(["splitguard"])
        .includeVars(true)
        .keepTime(true),
    )
    .annotation(
      new dashboard.AnnotationQueryBuilder()
        .name("Fences")
        .datasource(DATASOURCE)
        .enable(true)
        .iconColor("purple")
        .expr(
          `1000 * max by (cluster, node) (splitguard_last_fence_timestamp_seconds{cluster${clusters === "one" ? "=" : "=~"}"$cluster"})`,
        )
        .useValueForTime(true)
        .titleFormat("{{node}} in {{cluster}} was fenced"),
    );
  let id = 0;
  for (const [name, panels] of Object.entries(rows)) {
    builder.withRow(new dashboard.RowBuilder(name).id(++id));
    for (const panel of panels) builder.withPanel(panel.id(++id));
  }
  const built = builder.build();
  // The SDK's default tucks the links away in a menu.
  for (const link of built.links ?? []) link.placement = undefined;
  return built;
}
