import { join } from "node:path";
import type { Lab } from "./lab.ts";

export interface Certificates {
  caFile: string;
  /** Good for a server at 127.0.0.1 or localhost, and for a client. */
  certFile: string;
  keyFile: string;
}

/** A new certificate authority and one certificate that it signed. */
export async function makeCertificates(lab: Lab, commonName = "localhost"): Promise<Certificates> {
  const dir = lab.mkdir(lab.uniqueName("tls"));
  const caFile = join(dir, "ca.crt");
  const caKeyFile = join(dir, "ca.key");
  const certFile = join(dir, "node.crt");
  const keyFile = join(dir, "node.key");
  const request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 7".split(" ");
  await lab.run([...request, "-subj", "/CN=splitguard lab", "-keyout", caKeyFile, "-out", caFile]);
  await lab.run([
    ...request,
    ...[
      "-subj",
      `/O=splitguard lab${commonName && `/CN=${commonName}`}`,
      "-keyout",
      keyFile,
      "-out",
      certFile,
      "-CA",
      caFile,
      "-CAkey",
      caKeyFile,
    ],
    ...["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"],
    ...["-addext", "basicConstraints=critical,CA:FALSE"],
    ...["-addext", "extendedKeyUsage=serverAuth,clientAuth"],
  ]);
  lab.giveToServerUser(keyFile);
  return { caFile, certFile, keyFile };
}
