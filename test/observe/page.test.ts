import fc from "fast-check";
import { Gauge, Registry } from "prom-client";
import { expect, test } from "vitest";
import { metricsPage, perScrape, scrapedGauge } from "../../src/metrics/gauge.ts";

test("each page equals one formatted from nothing, however the series change between scrapes", async () => {
  // Sizes lie around the edges of the blocks whose text is kept.
  const scrape = fc.record({
    size: fc.constantFrom(0, 1, 255, 256, 257, 512, 600),
    odd: fc.array(fc.record({ at: fc.nat(599), name: fc.constantFrom("n", '"\\\né'), value: fc.option(fc.nat(2)) })),
  });
  const pagesMatch = async (scrapes) => {
    const registry = new Registry();
    let series = [];
    scrapedGauge(registry, "g", "Help.", (emit) => {
      for (const [node, value] of series) emit({ node }, value);
    });
    const page = metricsPage(registry);
    for (const { size, odd } of scrapes) {
      series = Array.from({ length: size }, (_, index) => {
        const { name = "n", value = 0 } = odd.find(({ at }) => at === index) ?? {};
        return [name + index, value ?? undefined];
      });
      const fresh = new Registry();
      const gauge = new Gauge({ name: "g", help: "Help.", labelNames: ["node"], registers: [fresh] });
      for (const [node, value] of series) if (value !== undefined) gauge.set({ node }, value);
      expect(String(await page()).trim()).toBe((await fresh.metrics()).trim());
    }
  };
  await fc.assert(fc.asyncProperty(fc.array(scrape, { maxLength: 6 }), pagesMatch), { seed: 8, numRuns: 60 });
});

test("a scrape never gets a page that was begun before it asked, and a failed page spoils no other", async () => {
  const registry = new Registry();
  const page = metricsPage(registry);
  let made = 0;
  let later;
  const number = perScrape(() => ++made);
  scrapedGauge(registry, "g", "Help.", (emit) => {
    later ??= Promise.all([page(), page()]);
    emit({}, number());
    if (number() === 1) throw new Error("broken");
  });
  await expect(page()).rejects.toThrow("broken");
  expect((await later).map((text) => /^g (\d)$/m.exec(String(text))?.[1])).toEqual(["2", "2"]);
});
