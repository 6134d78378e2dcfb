import { APP } from "../../lab/index.ts";

/** Makes the probe's login on a primary, and returns the `login` key for it. */
export async function probeLogin(lab, primary) {
  await primary.query(`CREATE ROLE prober LOGIN PASSWORD '${APP.password}'; GRANT CREATE ON SCHEMA public TO prober`);
  return { user: "prober", password_file: lab.write("prober.pw", APP.password) };
}

export async function drill(splitguard, kind, cluster) {
  const { exitCode, stdout, stderr } = await splitguard.cli("drill", kind, cluster, "--yes", "--json");
  if (stdout === "") throw new Error(`${stderr}\n${splitguard.service.logTail()}`);
  return { exitCode, ...JSON.parse(stdout) };
}
