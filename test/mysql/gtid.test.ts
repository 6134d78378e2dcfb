import fc from "fast-check";
import { expect, test } from "vitest";
import {
  countGtids,
  countMissing,
  formatGtids,
  includes,
  missingFrom,
  parseGtids,
  subtract,
} from "../../src/engines/mysql/gtid.ts";

const A = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
const B = "fb4d0d5a-06b0-11f2-b5dd-bf2a9775853d";

test("E6: reads tags, newlines and upper case", () => {
  const set = parseGtids(`${A.toUpperCase()}:1-5:9:load_1:1-2:7,\n${B}:repair:3`);
  expect(formatGtids(set)).toBe(`${A}:1-5:9,${A}:load_1:1-2:7,${B}:repair:3`);
  expect(countGtids(set)).toBe(10);
  expect(countGtids(parseGtids(""))).toBe(0);
});

test("subtraction agrees with a plain set of numbers", () => {
  const numbers = fc.uniqueArray(fc.integer({ min: 1, max: 30 }));
  const setOf = (list: number[]) => parseGtids([A, ...list].join(":"));
  fc.assert(
    fc.property(numbers, numbers, (own, other) => {
      const left = subtract(setOf(own), setOf(other));
      const expected = own.filter((number) => !other.includes(number));
      expect(countGtids(left)).toBe(expected.length);
      expect(expected.every((number) => includes(left, { origin: A, number }))).toBe(true);
    }),
    { seed: 1, numRuns: 300 },
  );
});

test.each([
  ["a former primary that is numerically behind", "0-1-685", "0-1-679,0-2-691", "0-1-679", 6],
  ["a primary that does not log what it applied", "0-1-685", "0-2-691", "0-1-679", 6],
  ["a replica that wrote", "0-1-100,0-3-102", "0-1-200", "", 2],
  ["a lagging replica", "0-1-679,0-2-680", "0-1-679,0-2-691", "0-1-679", 0],
  ["an origin from before the primary's backup", "0-3-50,0-1-679", "0-2-691", "0-1-679", 0],
  ["several domains", "0-1-10,7-1-5", "0-1-8,7-1-4", "", 3],
])("MariaDB's errant transactions: %s", (_, own, executed, applied, count) => {
  const history = { executed: own };
  expect(countMissing(missingFrom({ executed, applied }, history), history)).toBe(count);
});
