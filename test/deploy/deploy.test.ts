import { existsSync } from "node:fs";
import { dump, load, loadAll } from "js-yaml";
import { afterAll, describe, expect, test } from "vitest";
import { Lab, program, SPLITGUARD } from "../../lab/index.ts";
import { dashboards } from "../dashboards/panels.ts";
import { groups, pathOf, read } from "../rules/shipped.ts";

const lab = new Lab();
afterAll(() => lab.stop());

describe("the systemd unit", () => {
  const unit = pathOf("deploy/systemd/splitguard.service");

  // A misspelt directive is only a warning, so the exit code is not enough.
  test("passes systemd-analyze verify without a remark", async () => {
    const { stdout, stderr } = await lab.run([program("systemd-analyze"), "verify", unit]);
    expect(`${stdout}${stderr}`).not.toContain("splitguard");
  });

  test("has an exposure below 2 of 10", async () => {
    const { stdout } = await lab.run([program("systemd-analyze"), "security", "--offline=true", unit]);
    expect(Number(stdout.match(/exposure level for \S+ ([\d.]+)/)?.[1])).toBeLessThan(2);
  });
});

test("all that the Dockerfile copies exists, and is let into the build", () => {
  const sources = [...read("deploy/Dockerfile").matchAll(/^COPY (?!--from)(.+) \S+$/gm)].flatMap(([, list]) =>
    list.split(" "),
  );
  expect(sources).toContain("src");
  expect(sources.filter((source) => !existsSync(pathOf(source)))).toEqual([]);
  expect(read("deploy/Dockerfile.dockerignore").split("\n")).toEqual(
    expect.arrayContaining(sources.map((s) => `!${s}`)),
  );
});

test("the image's packages install without a question, which would hang the build", () => {
  const dockerfile = read("deploy/Dockerfile");
  expect(dockerfile).toMatch(/^ARG DEBIAN_FRONTEND=noninteractive$.*apt-get install/ms);
  expect(dockerfile).not.toContain("createcluster.conf");
});

describe("the Helm chart", () => {
  const chart = pathOf("deploy/helm/splitguard");
  const replicated = {
    replicas: 3,
    config: {
      mode: "auto",
      token_file: "token",
      postgres: { fencer: { user: "splitguard_fencer", password_file: "fencer.pw" } },
      replication: { etcd: ["http://etcd:2379"] },
    },
  };
  const mysql = {
    config: {
      patroni: null,
      postgres: null,
      mysql: { monitor: { user: "monitor", password_file: "monitor.pw" } },
      clusters: [{ name: "007", engine: "mysql", nodes: { on: "db1:3306", b: "db2:3306" } }],
    },
  };

  const helm = (args: string[], values: object) =>
    lab.run([program("helm"), ...args, chart, "--values", lab.write(lab.uniqueName("values"), dump(values))]);
  async function render(values = {}) {
    const manifests = loadAll((await helm(["template", "prod"], values)).stdout).filter(Boolean);
    return (kind: string, name = "prod-splitguard") =>
      manifests.find((manifest) => manifest.kind === kind && manifest.metadata.name === name);
  }

  test.each(Object.entries({ default: {}, replicated, mysql }))(
    "lints with %s values, and renders a config that splitguard accepts",
    async (name, values) => {
      await helm(["lint", "--strict"], values);
      const text = (await render(values))("ConfigMap").data["splitguard.yml"];
      for (const secret of ["token", "monitor.pw", "fencer.pw"]) lab.write(`${name}/${secret}`, `${secret} `.repeat(8));
      const file = lab.write(`${name}/splitguard.yml`, text);
      const { stdout } = await lab.run([...SPLITGUARD, "serve", "--config.check", "--config.file", file]);
      expect(stdout).toContain("is valid");
    },
  );

  test("carries the shipped rules and dashboards unchanged", async () => {
    const manifest = await render();
    expect(manifest("PrometheusRule").spec).toEqual({ groups });
    const { data } = manifest("ConfigMap", "prod-splitguard-dashboards");
    expect(Object.values(data).map((json) => JSON.parse(json))).toEqual(dashboards);
  });

  test("scrapes each pod once, and honours its labels", async () => {
    const manifest = await render();
    const { selector, endpoints } = manifest("ServiceMonitor").spec;
    expect(manifest("Service").metadata.labels).toMatchObject(selector.matchLabels);
    expect(manifest("Service", "prod-splitguard-pods").metadata.labels).not.toMatchObject(selector.matchLabels);
    expect(endpoints).toMatchObject([{ port: manifest("Service").spec.ports[0].name, honorLabels: true }]);
  });

  test("probes and scrapes by https when the server has TLS", async () => {
    const manifest = await render({ config: { web: { tls: { cert_file: "tls.crt", key_file: "tls.key" } } } });
    expect(manifest("StatefulSet").spec.template.spec.containers[0].livenessProbe.httpGet.scheme).toBe("HTTPS");
    expect(manifest("ServiceMonitor").spec.endpoints[0].scheme).toBe("https");
  });

  test("gives the pod what a fence layer needs", async () => {
    const values = {
      serviceAccountName: "fencer",
      env: [{ name: "AWS_REGION", value: "eu-west-1" }],
      extraVolumes: [{ name: "ssh", secret: { secretName: "ssh" } }],
      extraVolumeMounts: [{ name: "ssh", mountPath: "/ssh" }],
    };
    const { serviceAccountName, volumes, containers } = (await render(values))("StatefulSet").spec.template.spec;
    expect({
      serviceAccountName,
      env: containers[0].env,
      extraVolumes: volumes.slice(-1),
      extraVolumeMounts: containers[0].volumeMounts.slice(-1),
    }).toEqual(values);
  });

  test("refuses replicas that would not coordinate", async () => {
    await expect(render({ replicas: 2 })).rejects.toThrow("need config.replication");
  });

  test("names the package's version", () => {
    expect(load(read("deploy/helm/splitguard/Chart.yaml")).appVersion).toBe(JSON.parse(read("package.json")).version);
  });
});
