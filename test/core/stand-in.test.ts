import { expect, test } from "vitest";
import { reasonToStandIn } from "../../src/core/lift.ts";
import { pictureOf } from "../../src/core/picture.ts";
import { fenced, snapshot, unseen } from "../support/snapshots.ts";

const live = (timeline) => ({ standing: { registered: true, agent: "silent", timeline } });

test.each([
  ["a standby", { lastRole: "standby", ...live(1) }, "a rightfully leads again"],
  ["a primary whose agent is gone", {}, "a rightfully leads again"],
  ["a live primary", live(1), undefined],
  ["on a later timeline", { lastRole: "standby", ...live(2) }, undefined],
])("S2: standing by, with a fenced holder and an unseen node that is %s", (_, other, reason) => {
  const holder = fenced("a");
  expect(reasonToStandIn(pictureOf(snapshot([holder, unseen("b", other)])), holder)).toBe(reason);
});
