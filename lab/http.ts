import { type Call, HttpClient } from "../src/support/http-client.ts";

export type LabCall = Partial<Call>;

const client = new HttpClient();

export function call(url: string, options: LabCall = {}): Promise<{ status: number; text: string }> {
  return client.call(url, { timeoutMs: 30_000, ...options });
}

/** Calls a lab server and returns its reply's text. Any status from 300 up throws. */
export async function fetchText(url: string, options?: LabCall): Promise<string> {
  const { status, text } = await call(url, options);
  if (status >= 300) throw new Error(`${url} answered ${status}: ${text.trim()}`);
  return text;
}

export async function fetchJson<Reply>(url: string, options?: LabCall): Promise<Reply> {
  return JSON.parse(await fetchText(url, options));
}

export async function answersOk(url: string, timeoutMs = 3000): Promise<boolean> {
  return (await call(url, { timeoutMs }).catch(() => undefined))?.status === 200;
}
