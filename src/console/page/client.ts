const TOKEN_KEY = "splitguard.token";
const TIMEOUT_MS = 8000;

/** The server's own words for a refusal, or why it could not be reached. */
export class ApiError extends Error {}

/** The token lives as long as the tab. */
export const session = {
  token: () => sessionStorage.getItem(TOKEN_KEY),
  begin: (token: string) => sessionStorage.setItem(TOKEN_KEY, token),
  end() {
    sessionStorage.removeItem(TOKEN_KEY);
    // Nothing that the token gave access to stays in memory.
    location.reload();
  },
};

interface Call {
  json?: unknown;
  etag?: string;
  token?: string;
  timeoutMs?: number;
}

/** Paths are relative, so the console also works under a proxy's prefix. */
export async function call(path: string, { json, etag, token, timeoutMs = TIMEOUT_MS }: Call = {}): Promise<Response> {
  const response = await fetch(`api/v1/${path}`, {
    method: json === undefined ? "GET" : "POST",
    body: JSON.stringify(json),
    headers: {
      authorization: `Bearer ${token ?? session.token()}`,
      ...(json !== undefined && { "content-type": "application/json" }),
      ...(etag !== undefined && { "if-none-match": etag }),
    },
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(() => {
    const doubt = json === undefined ? "" : ", so this may or may not have been done";
    throw new ApiError(`splitguard does not answer${doubt}`);
  });
  if (response.ok || response.status === 304) return response;
  if (response.status === 401 && token === undefined) session.end();
  const refusal: { error?: string } = await response.json().catch(() => ({}));
  throw new ApiError(refusal.error ?? `the server answered ${response.status}`);
}

export function asApiError(error: unknown): ApiError {
  return error instanceof ApiError ? error : new ApiError("splitguard's answer could not be read");
}

export const incidentPath = (id: string) => `incidents/${encodeURIComponent(id)}`;
export const incidentLink = (id: string) => `#/${incidentPath(id)}`;
export const shardLink = (name: string) => `#/shards/${encodeURIComponent(name)}`;
