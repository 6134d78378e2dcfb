import { expect, test } from "vitest";
import { Scope } from "../../src/authorities/patroni/scope.ts";

test("S6: a leader key from an earlier term unsettles the store, though its revision went on", () => {
  const scope = new Scope("s");
  const trustAfter = (leader, createRevision, revision, nowMs) => {
    const keys = [
      { key: "s/initialize", value: "1", createRevision: 1n },
      { key: "s/leader", value: leader, createRevision },
    ];
    scope.answered(keys, revision, nowMs, nowMs);
    return scope.report(nowMs).leadership.trust;
  };
  expect(trustAfter("a", 2n, 5n, 1000)).toBe("quorum");
  expect(trustAfter("b", 6n, 7n, 2000)).toBe("quorum");
  expect(trustAfter("a", 2n, 8n, 3000)).toBe("unsettled");
  expect(trustAfter("a", 2n, 9n, 44_000)).toBe("quorum");
});
