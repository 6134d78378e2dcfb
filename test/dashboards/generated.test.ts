import { expect, test } from "vitest";
import { generatedFiles } from "../../dashboards/source/files.ts";
import { read } from "../rules/shipped.ts";
import { dashboards } from "./panels.ts";

test.each(Object.entries(generatedFiles()))("%s is current", (path, content) => {
  expect(read(path) === content, "run `npm run generate`").toBe(true);
});

test("the three dashboards link to each other, and take any Prometheus data source", () => {
  const uids = dashboards.map(({ uid }) => uid);
  expect(uids).toEqual(["splitguard-fleet", "splitguard-incidents", "splitguard-shard"]);
  for (const dashboard of dashboards) {
    const text = JSON.stringify(dashboard);
    expect(dashboard.templating.list.map(({ name }) => name)).toEqual(["datasource", "cluster"]);
    expect(dashboard.links).toMatchObject([{ type: "dashboards", tags: dashboard.tags }]);
    expect(new Set(text.match(/"datasource":\{.*?\}/g))).toEqual(
      new Set(['"datasource":{"type":"prometheus","uid":"$datasource"}']),
    );
    for (const [, uid] of text.matchAll(/\/d\/([\w-]+)/g)) expect(uids).toContain(uid);
  }
});

test("panels fit the grid and do not overlap", () => {
  for (const { panels } of dashboards) {
    const cells = panels.flatMap(({ gridPos: { x, y, w, h } }) => {
      expect(x + w).toBeLessThanOrEqual(24);
      return Array.from({ length: w * h }, (_, cell) => `${x + (cell % w)},${y + Math.floor(cell / w)}`);
    });
    expect(new Set(cells).size).toBe(cells.length);
  }
});
