import { APP, waitFor } from "../../lab/index.ts";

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

export function untilDrillable(splitguard, kind, cluster) {
  return waitFor("the health check to pass", async () => {
    const { status, text } = await splitguard.api("/api/v1/drills", { json: { kind, cluster, dry_run: true } });
    if (status !== 200) throw new Error(`${text}\n${splitguard.service.logTail()}`);
    return true;
  });
}
