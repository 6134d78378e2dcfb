import { readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { type Lab, repositoryDir } from "../../lab/index.ts";
import type { NetHost } from "../../lab/netns.ts";

export const EXAMPLES = join(repositoryDir, "deploy", "layers");

/** The command layer of a shipped example. */
export const example = (name: string) => load(readFileSync(join(EXAMPLES, `${name}.yml`), "utf8")).fence_layers[1];

/** Writes shell scripts that stand in for programs, and returns a PATH on which they come first. */
export function standIns(lab: Lab, scripts: Record<string, string>): string {
  const dir = lab.uniqueName("bin");
  for (const [name, body] of Object.entries(scripts))
    lab.write(`${dir}/${name}`, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return `${join(lab.dir, dir)}:${process.env.PATH}`;
}

/** The nftables example, with an ssh that hands its words to a shell in the host's namespace, as sshd would. */
export function nftablesLayer(lab: Lab, hosts: NetHost[], exempt: string[] = []) {
  // As on RHEL, this sudo does not search /usr/local/sbin.
  const sudo = `path=$2; shift 2; PATH=/sbin:/bin:/usr/sbin:/usr/bin exec "${EXAMPLES}\${path#/usr/local/sbin}" "$@"`;
  const remote = standIns(lab, { sudo });
  const routes = hosts.map(
    ({ host, rootPrefix }) => `fence@${host}) exec ${rootPrefix.join(" ")} env PATH="${remote}" sh -c "$*" ;;`,
  );
  const ssh = `while [ "\${1#-}" != "$1" ]; do shift; done; to=$1; shift
    case $to in ${routes.join("\n")} *) echo "ssh: no route to $to" >&2; exit 255 ;; esac`;
  const layer = example("nftables");
  return { ...layer, apply: [...layer.apply, ...exempt], env: { PATH: standIns(lab, { ssh }) } };
}
