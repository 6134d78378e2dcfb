export interface HostPort {
  host: string;
  port: number;
}

/** Reads host:port or [ipv6]:port. */
export function splitAddress(address: string): HostPort {
  const colon = address.lastIndexOf(":");
  return { host: address.slice(0, colon).replace(/^\[(.*)\]$/, "$1"), port: Number(address.slice(colon + 1)) };
}

export function joinAddress({ host, port }: HostPort): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
