import { useEffect, useState } from "preact/hooks";
import { type ApiError, asApiError, call } from "./client.ts";

export interface Live<Data> {
  data?: Data;
  /** The last request failed. `data` is then what was true at `atMs`. */
  error?: ApiError;
  atMs?: number;
}

const asJson = (response: Response) => response.json();

/** Keeps an API path up to date, one request at a time; without `everyMs` it is read once. */
export function useLive<Data>(
  path: string,
  everyMs?: number,
  read: (response: Response) => Promise<Data> = asJson,
): Live<Data> & { refresh(): void } {
  const [live, setLive] = useState<Live<Data>>({});
  const [round, setRound] = useState(0);
  // A new round is how `refresh` asks again at once.
  useEffect(() => {
    let wanted = true;
    let timer: number | undefined;
    let etag: string | undefined;
    async function poll() {
      try {
        const response = await call(path, { etag, timeoutMs: everyMs === undefined ? 60_000 : undefined });
        const data = response.status === 304 ? undefined : await read(response);
        etag = response.headers.get("etag") ?? undefined;
        if (wanted) setLive((last) => ({ data: data ?? last.data, atMs: Date.now() }));
      } catch (error) {
        if (wanted) setLive((last) => ({ ...last, error: asApiError(error) }));
      }
      if (wanted && everyMs !== undefined) timer = window.setTimeout(poll, everyMs);
    }
    void poll();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [path, everyMs, read, round]);
  return { ...live, refresh: () => setRound((last) => last + 1) };
}

export function useNow(everyMs: number): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
  return Date.now();
}

export function useHash(): string {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return hash;
}

/** Something a person sets off: whether it is under way, and why it failed. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: string }>({ busy: false });
  async function run(work: () => Promise<unknown>): Promise<void> {
    setState({ busy: true });
    const error = await work().then(
      () => undefined,
      (cause) => asApiError(cause).message,
    );
    setState({ busy: false, error });
  }
  return { ...state, run };
}
