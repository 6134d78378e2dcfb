import fc from "fast-check";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { Lab, startEtcd, waitFor } from "../../lab/index.ts";
import { EtcdStore } from "../../src/authorities/patroni/etcd-store.ts";
import { Secret } from "../../src/config/secret.ts";
import { EtcdClient, toBase64 } from "../../src/etcd/client.ts";

const lab = new Lab();
let etcd;
let client;
beforeAll(async () => {
  etcd = await startEtcd(lab, { members: 1, flags: ["--bcrypt-cost=4"] });
  client = new EtcdClient({ endpoints: etcd.urls });
  lab.defer(() => client.close());
});
afterAll(() => lab.stop());

function storeOf(namespace, login) {
  const store = new EtcdStore({ endpoints: etcd.urls, login }, namespace);
  lab.defer(() => store.close());
  return store;
}
const put = (key, value) => client.write("kv/put", { key: toBase64(key), value: toBase64(value) }, 10_000);
const remove = (key) => client.write("kv/deleterange", { key: toBase64(key) }, 10_000);

test.each([true, false])("every read equals a whole one, whatever was written (watching: %s)", async (watching) => {
  const namespace = `/any-${watching}/`;
  const store = storeOf(namespace);
  if (watching) store.watch(() => {});
  const change = fc.record({ key: fc.constantFrom(..."abcde"), value: fc.option(fc.string(), { freq: 2 }) });
  const readsTrue = async (changes) => {
    for (const { key, value } of changes)
      await (value === null ? remove(namespace + key) : put(namespace + key, value));
    const { keys, revision } = await store.read("");
    expect(keys).toEqual((await store.readAt("", revision)).keys);
  };
  await fc.assert(fc.asyncProperty(fc.array(change, { maxLength: 4 }), readsTrue), {
    seed: 8,
    numRuns: 150,
    endOnFailure: true,
  });
});

test("after the first read, only what was written is fetched", async () => {
  for (const key of "abc") await put(`/few/${key}`, "1");
  const store = storeOf("/few/");
  const deleted = new Set();
  store.watch((key) => deleted.add(key));
  await waitFor("the watch", async () => {
    await put("/few/d", "1").then(() => remove("/few/d"));
    return deleted.has("d");
  });
  await store.read("");
  await put("/few/a", "2").then(() => remove("/few/b"));
  await waitFor("the deletion", () => deleted.has("b"));
  const reads = vi.spyOn(EtcdClient.prototype, "read");
  expect((await store.read("")).keys.map(({ key, value }) => key + value)).toEqual(["a2", "c1"]);
  expect(reads.mock.settledResults.map(({ value }) => value.kvs.length)).toEqual([1]);
  reads.mockRestore();
});

test("a login works while etcd's auth is off, on, and off again", async () => {
  await put("/auth/a", "1");
  const store = storeOf("/auth/", { user: "root", password_file: new Secret("lab-etcd-password") });
  const keys = async () => (await store.read("")).keys.map(({ key }) => key);
  expect(await keys()).toEqual(["a"]);
  await etcd.enableAuth();
  expect(await keys()).toEqual(["a"]);
  await etcd.ctl(["auth", "disable"]);
  expect(await keys()).toEqual(["a"]);
});
