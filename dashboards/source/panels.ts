import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stat from "@grafana/grafana-foundation-sdk/stat";
import * as statetimeline from "@grafana/grafana-foundation-sdk/statetimeline";
import * as table from "@grafana/grafana-foundation-sdk/table";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";

export const DATASOURCE = { type: "prometheus", uid: "$datasource" };
export const SHARD_UID = "splitguard-shard";

export type Colour = "green" | "blue" | "yellow" | "orange" | "red" | "purple" | "text";
/** What each value means. Colour never stands alone. */
export type States = Record<number | string, [text: string, colour: Colour]>;
export type Panel = stat.PanelBuilder | statetimeline.PanelBuilder | table.PanelBuilder | timeseries.PanelBuilder;

interface Reading {
  expr: string;
  unit?: string;
  states?: States;
  /** The colour of any value above 0. */
  alarm?: Colour;
}

interface Frame {
  title: string;
  description: string;
  /** Of 24. */
  width: number;
  height?: number;
  /** Shown when there is no data. */
  empty?: string;
}

const refId = (index: number) => String.fromCharCode(65 + index);
const query = (expr: string, index = 0) =>
  new prometheus.DataqueryBuilder().datasource(DATASOURCE).refId(refId(index)).expr(expr);
const colouredBy = (mode: dashboard.FieldColorModeId) => new dashboard.FieldColorBuilder().mode(mode);

function framed<Builder extends Panel>(builder: Builder, frame: Frame): Builder {
  const { title, description, width, height = 8, empty = "unknown" } = frame;
  builder.title(title).description(description).datasource(DATASOURCE).span(width).height(height).noValue(empty);
  return builder;
}

function mappings(states: States = {}): dashboard.ValueMapping[] {
  const options = Object.entries(states).map(([value, [text, color]], index) => [value, { text, color, index }]);
  return options.length > 0 ? [{ type: dashboard.MappingType.ValueToText, options: Object.fromEntries(options) }] : [];
}

function thresholds(alarm?: Colour): dashboard.ThresholdsConfigBuilder {
  const steps = [{ value: null, color: "text" }, ...(alarm ? [{ value: 1, color: alarm }] : [])];
  return new dashboard.ThresholdsConfigBuilder().mode(dashboard.ThresholdsMode.Absolute).steps(steps);
}

/** One figure as it is now, or with `label` that label's value. */
export function figure(options: Frame & Reading & { label?: string }): Panel {
  const { expr, unit = "none", states, alarm, label } = options;
  return framed(new stat.PanelBuilder(), { height: 4, ...options })
    .withTarget(
      query(expr)
        .instant()
        .legendFormat(label ?? options.title),
    )
    .unit(unit)
    .mappings(mappings(states))
    .thresholds(thresholds(alarm))
    .colorScheme(colouredBy(dashboard.FieldColorModeId.Thresholds))
    .graphMode(common.BigValueGraphMode.None)
    .textMode(label ? common.BigValueTextMode.Name : common.BigValueTextMode.Value)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["last"]));
}

/** `series` maps each legend to its query. */
export function graph(options: Frame & { unit?: string; series: Record<string, string> }): Panel {
  return framed(new timeseries.PanelBuilder(), options)
    .targets(Object.entries(options.series).map(([legend, expr], i) => query(expr, i).range().legendFormat(legend)))
    .unit(options.unit ?? "none")
    .min(0)
    .lineInterpolation(common.LineInterpolation.StepAfter)
    .tooltip(new common.VizTooltipOptionsBuilder().mode(common.TooltipDisplayMode.Multi))
    .legend(new common.VizLegendOptionsBuilder().showLegend(true).calcs([]));
}

/** One band for each series. A gap means unknown. */
export function bands(options: Frame & { states: States; series: Record<string, string> }): Panel {
  return (
    framed(new statetimeline.PanelBuilder(), options)
      .targets(Object.entries(options.series).map(([legend, expr], i) => query(expr, i).range().legendFormat(legend)))
      .mappings(mappings(options.states))
      // Coloured by thresholds, a state timeline would merge all values into one range and ignore the mappings.
      .colorScheme(colouredBy(dashboard.FieldColorModeId.Fixed).fixedColor("gray"))
      .mergeValues(true)
      .showValue(common.VisibilityMode.Auto)
      .legend(new common.VizLegendOptionsBuilder().showLegend(true).calcs([]))
  );
}

/** Columns are joined on the labels that their queries share. A column named "" only brings its labels. */
export function listing(options: Frame & { columns: Record<string, Reading>; worstFirst?: string }): Panel {
  const columns = Object.entries(options.columns);
  const fieldOf = (index: number) => (columns.length > 1 ? `Value #${refId(index)}` : "Value");
  const hidden = columns.flatMap(([name], index) => (name ? [] : [fieldOf(index)]));
  const builder = framed(new table.PanelBuilder(), { empty: "-", ...options })
    .targets(columns.map(([, { expr }], i) => query(expr, i).instant().format(prometheus.PromQueryFormat.Table)))
    .withTransformation({ id: "merge", options: {} })
    .withTransformation({
      id: "organize",
      options: {
        excludeByName: Object.fromEntries(["Time", ...hidden].map((name) => [name, true])),
        renameByName: Object.fromEntries(columns.map(([name], index) => [fieldOf(index), name])),
      },
    })
    .thresholds(thresholds())
    .filterable(true)
    .overrideByName("cluster", [{ id: "links", value: [{ title: "Shard detail", url: SHARD_LINK }] }]);
  for (const [name, { unit = "none", states, alarm }] of columns.filter(([name]) => name)) {
    builder.overrideByName(name, [
      { id: "unit", value: unit },
      { id: "mappings", value: mappings(states) },
      { id: "thresholds", value: thresholds(alarm).build() },
      { id: "custom.cellOptions", value: { type: "color-text" } },
    ]);
  }
  const { worstFirst } = options;
  if (worstFirst) builder.sortBy([new common.TableSortByFieldStateBuilder().displayName(worstFirst).desc(true)]);
  return builder;
}

const SHARD_LINK = `/d/${SHARD_UID}?var-cluster=\${__value.raw:percentencode}&\${datasource:queryparam}&\${__url_time_range}`;
