import { WebAPIPlatformError } from "@slack/web-api";
import { expect, test } from "vitest";
import type { Incident } from "../../src/core/incident.ts";
import { IncidentBook } from "../../src/incidents/book.ts";
import { MemoryJournal } from "../../src/incidents/journal.ts";
import { POSTINGS } from "../../src/slack/postings.ts";
import { Publisher } from "../../src/slack/publisher.ts";
import { systemClock } from "../../src/support/clock.ts";
import { silentLog } from "../../src/support/log.ts";
import { AT, incidentWith } from "./incident.ts";

function setUp() {
  const journal = new MemoryJournal();
  const book = new IncidentBook(journal, systemClock, silentLog, () => "00000000");
  const sent: { how: string; text: string; lines: string[]; loud?: boolean }[] = [];
  const faults = { next: (_how: string, _text: string, _blocks: unknown[]): string | undefined => undefined };
  const send = async (how: string, { text, blocks }: { text: string; blocks: never[] }, loud?: boolean) => {
    const error = faults.next(how, text, blocks);
    if (error) throw new WebAPIPlatformError({ ok: false, error });
    const lines = blocks.flatMap(({ text }: { text?: { text: string } }) => text?.text ?? []);
    return { channel: "C1", ts: `${sent.push({ how, text, lines, loud })}` };
  };
  const api = {
    post: (message: never) => send("post", message),
    update: (_place: unknown, message: never) => send("update", message),
    reply: (_place: unknown, message: never, loud: boolean) => send("reply", message, loud),
  };
  const instance = (actsOn = () => true) => {
    const publisher = new Publisher({ book, journal, clock: systemClock, actsOn, config: {} as never }, api as never);
    book.on("change", (id) => publisher.notice(id));
    return publisher;
  };
  const add = (id: string, more: Partial<Incident> = {}) =>
    book.update(id, () => undefined, incidentWith(id, { id, ...more }));
  const note = (id: string, kind: string, message = kind) => book.update(id, () => ({ kind, message }));
  return { journal, book, sent, faults, instance, add, note };
}

async function drain(publisher: Publisher) {
  do publisher.takeStock();
  while ((await publisher.postNext()) || (await publisher.updateNext()));
}

test("among 1,000 incidents, the one that asks a question is posted first", async () => {
  const { sent, instance, add } = setUp();
  const publisher = instance();
  for (let number = 0; number < 1000; number++) await add(`shard${number}`, number === 700 ? {} : { plan: undefined });
  publisher.takeStock();
  await publisher.postNext();
  expect(sent[0]?.text).toContain("Needs approval: shard700");
  expect(publisher.backlog).toBe(1000);
});

test("of instances that share a journal only the acting one posts, and the next carries on", async () => {
  const { sent, instance, add, note } = setUp();
  let firstActs = true;
  const [first, second] = [instance(() => firstActs), instance(() => !firstActs)];
  await add("a");
  await drain(second);
  expect(sent).toEqual([]);
  await drain(first);
  await note("a", "survivor");
  await drain(second);
  firstActs = false;
  await drain(second);
  await drain(first);
  expect(sent.map(({ how }) => how)).toEqual(["post", "reply", "reply"]);
  expect(sent[2]?.lines).toEqual(["survivor"]);
});

test("history is not posted, but an incident that ended during an outage is, even after a restart", async () => {
  const { sent, instance, add, book } = setUp();
  await add("history", { outcome: "resolved", closed_at: AT });
  await add("recent");
  instance().takeStock();
  await book.update("recent", (draft) => void Object.assign(draft, { outcome: "resolved", closed_at: AT }));
  await drain(instance());
  expect(sent.filter(({ how }) => how === "post").map(({ text }) => text)).toEqual(["🟢 Resolved: recent. recent"]);
  expect(instance().backlog).toBe(0);
});

test("each event reaches the thread once, also when the journal drops the middle of a long story", async () => {
  const { sent, instance, add, note } = setUp();
  const publisher = instance();
  await add("a");
  for (let number = 1; number <= 600; number++) {
    await note("a", "step", `${number}`);
    if (number % 50 === 0) await drain(publisher);
  }
  const lines = sent.filter(({ how }) => how === "reply").flatMap(({ lines }) => lines);
  expect(lines).toEqual(["a", ...Array.from({ length: 600 }, (_, index) => `${index + 1}`)]);
});

test("a new question or a failed fence is also sent to the channel", async () => {
  const { sent, instance, add, note } = setUp();
  const publisher = instance();
  await add("a", { events: [{ at: AT, actor: "splitguard", kind: "plan-proposed", message: "first" }] });
  await drain(publisher);
  for (const kind of ["approved", "fence-failed", "plan-proposed"]) {
    await note("a", kind);
    await drain(publisher);
  }
  expect(sent.filter(({ how }) => how === "reply").map(({ loud }) => loud)).toEqual([false, false, true, true]);
});

test("a message that Slack refuses holds up no other", async () => {
  const { sent, faults, instance, add } = setUp();
  const publisher = instance();
  faults.next = (_how, text) => (text.includes("odd") ? "invalid_blocks" : undefined);
  await add("odd");
  await add("plain", { plan: undefined });
  publisher.takeStock();
  await expect(publisher.postNext()).rejects.toThrow("invalid_blocks");
  await publisher.postNext();
  expect(sent[0]?.text).toContain("plain");
});

test.each(["msg_blocks_too_long", "invalid_blocks"])("after %s, the question still arrives as text", async (error) => {
  const { sent, faults, instance, add, note, book } = setUp();
  const publisher = instance();
  faults.next = (_how, _text, blocks) => (blocks.length > 0 ? error : undefined);
  await add("a");
  await drain(publisher);
  expect(sent[0]?.text).toMatch(/Needs approval.*splitguard incidents a/);
  await note("a", "fence-failed");
  await book.update("a", (draft) => void Object.assign(draft, { survivor: "b" }));
  await drain(publisher);
  expect(sent.slice(-2)).toMatchObject([{ how: "reply", loud: true }, { how: "update" }]);
  expect(publisher.backlog).toBe(0);
});

test("long events are spread over replies, since Slack also limits a whole message", async () => {
  const { sent, faults, instance, add, note } = setUp();
  const publisher = instance();
  faults.next = (_how, _text, blocks) => (JSON.stringify(blocks).length > 12_000 ? "msg_blocks_too_long" : undefined);
  await add("a");
  const errors = Array.from({ length: 20 }, (_, attempt) => `${attempt} ${"no route to host ".repeat(50)}`);
  for (const error of errors) await note("a", "fence-failed", error);
  await drain(publisher);
  expect(sent.filter(({ how }) => how === "reply").flatMap(({ lines }) => lines)).toEqual(["a", ...errors]);
});

test.each(["is_archived", "channel_not_found"])(
  "after %s, a message moves to the configured channel",
  async (error) => {
    const { sent, faults, instance, add, note } = setUp();
    const publisher = instance();
    await add("a");
    await drain(publisher);
    faults.next = () => error;
    await note("a", "plan-proposed");
    await publisher.postNext();
    await expect(publisher.postNext()).rejects.toThrow(error);
    faults.next = () => undefined;
    await drain(publisher);
    expect(sent.filter(({ how }) => how === "post")).toHaveLength(2);
  },
);

test("a deleted message is posted anew, and a removed incident leaves nothing in the journal", async () => {
  const { sent, faults, instance, add, book, journal } = setUp();
  const publisher = instance();
  await add("a");
  await drain(publisher);
  faults.next = (how) => (how === "update" ? "message_not_found" : undefined);
  await book.update("a", (draft) => void Object.assign(draft, { survivor: "b" }));
  await drain(publisher);
  expect(sent.filter(({ how }) => how === "post")).toHaveLength(2);
  await book.remove("a");
  await drain(publisher);
  expect(journal.all(POSTINGS).size).toBe(0);
});
