import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type Consul, startConsul } from "../../lab/consul.ts";
import { Lab, program, waitFor } from "../../lab/index.ts";
import { consulSchema } from "../../src/authorities/patroni/consul-config.ts";
import { consulStore } from "../../src/authorities/patroni/consul-store.ts";
import { Continuity } from "../../src/authorities/patroni/continuity.ts";
import { fileFields } from "../../src/config/fields.ts";

const lab = new Lab();
afterAll(() => lab.stop());

function open(config) {
  const store = consulStore(consulSchema(fileFields(lab.dir)).parse(config), "/service/");
  lab.defer(() => store.close());
  return store;
}

async function lead(consul: Consul, scope: string, name: string) {
  const session = { ttl: "60.0s", behavior: "delete", checks: [], lockdelay: "0.001s" };
  const { ID } = await consul.api<{ ID: string }>("session/create", "PUT", session);
  await waitFor("the lock", () => consul.api(`kv/service/${scope}/leader?acquire=${ID}`, "PUT", name));
  return ID;
}

function judged(store) {
  const continuity = new Continuity({ recall: () => undefined, remember() {} });
  return async (prefix = "") => continuity.expect()(await store.read(prefix));
}

describe("one server", () => {
  let consul: Consul;
  beforeAll(async () => {
    consul = await startConsul(lab);
  });

  test("N10: scopes are read apart, and a quiet one does not make the revision go back", async () => {
    const store = open(consul.urls[0]);
    const read = judged(store);
    await consul.api("kv/service/shard_1/config", "PUT", "{}");
    await consul.api("kv/service/shard_10/config", "PUT", "{}");
    await consul.api("kv/service/a%20b%3F%23/initialize", "PUT", "");
    expect([await read(), await read("shard_1/"), await read("none/")]).toEqual(Array(3).fill("continuous"));
    expect((await store.read("shard_1/")).keys).toMatchObject([{ key: "shard_1/config", value: "{}" }]);
    expect((await store.read("a b?#/")).keys).toMatchObject([{ key: "a b?#/initialize", value: "" }]);
  });

  test("each acquisition is a new term, the ttl is twice the session's, and its end is reported", async () => {
    const store = open(consul.urls);
    const leader = async () => (await store.read("")).keys.find(({ key }) => key === "terms/leader");
    const first = await lead(consul, "terms", "a");
    const terms = [(await leader()).createRevision];
    expect(await store.lease(first)).toEqual({ ttlSeconds: 120 });
    await consul.api(`kv/service/terms/leader?release=${first}`, "PUT", "a");
    const second = await lead(consul, "terms", "a");
    terms.push((await leader()).createRevision);

    const deleted = [];
    store.watch((key) => deleted.push(key));
    await consul.api(`session/destroy/${second}`, "PUT");
    await waitFor("the watch", () => deleted.includes("terms/leader"));
    expect(await leader()).toBeUndefined();
    expect(await store.lease(second)).toBeUndefined();
    await lead(consul, "terms", "a");
    terms.push((await leader()).createRevision);
    expect(new Set(terms).size).toBe(3);
  });

  test("a burst from a large fleet stays within Consul's connection limit", async () => {
    const store = open(consul.urls);
    const answers = await Promise.all(Array.from({ length: 400 }, (_, index) => store.read(`s${index}/`)));
    expect(answers.flatMap(({ keys }) => keys)).toEqual([]);
  });

  test("S6: a restore is noticed though later writes hide it from the index, and so is a wipe", async () => {
    const read = judged(open(consul.urls));
    const snapshot = (verb) =>
      lab.run([program("consul"), "snapshot", verb, `-http-addr=${consul.urls[0]}`, join(lab.dir, "snapshot")]);
    const old = await lead(consul, "restored", "a");
    await snapshot("save");
    await consul.api(`session/destroy/${old}`, "PUT");
    await lead(consul, "restored", "b");
    expect(await read()).toBe("continuous");
    await snapshot("restore");
    await consul.api("kv/service/restored/status", "PUT", "{}");
    expect([await read("restored/"), await read(), await read()]).toEqual(["broken", "continuous", "continuous"]);

    await consul.wipe();
    expect([await read(), await read()]).toEqual(["broken", "continuous"]);
  });
});

describe("ACLs and TLS", () => {
  let consul: Consul;
  let tls: Record<string, string>;
  const withToken = (token) =>
    open({ urls: consul.urls, tls, token_file: lab.write(lab.uniqueName("token"), `${token}\r\n`) });
  beforeAll(async () => {
    consul = await startConsul(lab, { acl: true, tls: true });
    const { caFile, certFile, keyFile } = consul.certificates;
    tls = { ca_file: caFile, cert_file: certFile, key_file: keyFile };
    await consul.api("kv/service/s/config", "PUT", '{"ttl": 44}');
  });

  test("the documented policy is enough", async () => {
    const policy = /```hcl\n([^`]+)```/.exec(readFileSync(new URL("../../docs/consul.md", import.meta.url), "utf8"))[1];
    const store = withToken(await consul.tokenWith(policy));
    const session = await lead(consul, "s", "a");
    expect((await store.read("")).keys.map(({ key }) => key)).toEqual(["s/config", "s/leader"]);
    expect(await store.lease(session)).toEqual({ ttlSeconds: 120 });
    await waitFor("the server's health", async () => (await store.voters())[0].healthy);
  });

  test("with keys alone, the configured ttl stands in and the end of a session is still reported", async () => {
    const store = withToken(await consul.tokenWith('key_prefix "service/" { policy = "read" }'));
    await consul.api("kv/service/k/config", "PUT", '{"ttl": 44}');
    const deleted = [];
    store.watch((key) => deleted.push(key));
    const session = await lead(consul, "k", "a");
    await store.read("");
    expect(await store.lease(session)).toEqual({ ttlSeconds: 44 });
    expect(await store.voters()).toEqual([{ name: consul.servers[0].raftAddress, urls: [], learner: false }]);
    await consul.api(`session/destroy/${session}`, "PUT");
    await waitFor("the watch", () => deleted.includes("k/leader"));
  });

  test("a token that may not read is an error, never an empty store", async () => {
    await expect(open({ urls: consul.urls, tls }).read("")).rejects.toThrow(/403.*may read kv\/service\//);
    const other = await consul.tokenWith('key_prefix "other/" { policy = "read" }');
    await expect(withToken(other).read("s/")).rejects.toThrow("Permission denied");
    const error = await withToken("not-a-known-token").read("").catch(String);
    expect(error).toContain("ACL not found");
    expect(error).not.toContain("not-a-known-token");
  });

  test("an unknown authority, or no client certificate, is an error", async () => {
    await expect(open(consul.urls).read("")).rejects.toThrow(/certificate/);
    await expect(open({ urls: consul.urls, tls: { ca_file: tls.ca_file } }).read("")).rejects.toThrow(
      /certificate|closed|ECONNRESET|EPIPE/,
    );
  });
});

test("S5, N7: one lost server is passed over, and the last one is never believed", async () => {
  const consul = await startConsul(lab, { servers: 3 });
  await consul.api("kv/service/s/config", "PUT", "{}");
  const leader = await consul.leader();
  const [first, second] = consul.servers.filter((server) => server !== leader);
  const store = open([first.url, leader.url, second.url]);
  first.freeze();
  await waitFor("a read past the frozen server", async () => (await store.read("")).keys.length === 1);
  await Promise.all([first.kill(), second.kill()]);
  await expect(store.read("")).rejects.toThrow(leader.url);
});
