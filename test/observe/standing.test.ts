import { expect, test } from "vitest";
import { parseScope } from "../../src/authorities/patroni/keys.ts";
import { standingOf } from "../../src/authorities/patroni/standing.ts";

/** The members that Patroni could promote once the leader `a` is gone. */
function candidates(members, keys) {
  const entries = Object.entries(members).map(([name, data]) => [
    `members/${name}`,
    { conn_url: `postgres://${name}:5432/postgres`, version: "4.0.7", ...data },
  ]);
  const scope = parseScope(
    "s",
    [...entries, ...Object.entries(keys)].map(([key, value]) => ({ key: `s/${key}`, value: JSON.stringify(value) })),
  );
  return Object.keys(members).filter((name) => !standingOf(name, scope, new Map()).barredBy);
}

test("under quorum commit a candidate needs the votes of other synchronous standbys", () => {
  const keys = { config: { synchronous_mode: "quorum" }, sync: { leader: "a", sync_standby: "b,c", quorum: 1 } };
  expect(candidates({ b: {}, c: {}, d: {} }, keys)).toEqual(["b", "c", "d"]);
  expect(candidates({ b: {}, d: {} }, keys)).toEqual([]);
  expect(candidates({ b: {}, d: {} }, { ...keys, config: { synchronous_mode: true } })).toEqual(["b"]);
});

test("check_timeline bars a standby on an earlier timeline", () => {
  const members = { b: { timeline: 2 }, c: { timeline: 3 } };
  const history = [1, 2].map((timeline) => [timeline, 100, "no recovery target specified"]);
  expect(candidates(members, { history, config: { check_timeline: true } })).toEqual(["c"]);
  expect(candidates(members, { history })).toEqual(["b", "c"]);
});

test("an empty failsafe key bars nobody, and an empty nofailover does not override failover_priority", () => {
  const members = { b: {}, c: { tags: { nofailover: null, failover_priority: 0 } } };
  expect(candidates(members, { config: { failsafe_mode: true }, failsafe: {} })).toEqual(["b"]);
});
