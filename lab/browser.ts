import { type Browser, type BrowserContextOptions, chromium, type Page } from "playwright-core";
import type { Lab } from "./lab.ts";
import { findProgram, program } from "./programs.ts";
import type { Splitguard } from "./splitguard.ts";

export const DESKTOP = { viewport: { width: 1280, height: 800 } };
export const PHONE = { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true };

/** The system's Chromium, kept from calling home. */
export async function startBrowser(lab: Lab): Promise<Browser> {
  const browser = await chromium.launch({
    executablePath: findProgram("chromium-browser") ?? program("chromium"),
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
  });
  lab.defer(() => browser.close());
  return browser;
}

export interface ConsoleVisit extends BrowserContextOptions {
  /** The administrator's by default. */
  token?: string;
  /** Such as `/incidents/ID`. */
  route?: string;
  /** Runs before the first request, to attach listeners. */
  prepare?(page: Page): void;
}

/** Opens the console in a tab of its own, and signs in by keyboard. */
export async function openConsole(browser: Browser, splitguard: Splitguard, visit: ConsoleVisit = {}): Promise<Page> {
  const { token = splitguard.token, route = "/", prepare, ...options } = visit;
  const page = await browser.newPage({ ...DESKTOP, ...options });
  page.setDefaultTimeout(60_000);
  prepare?.(page);
  await page.goto(`${splitguard.url}/#${route}`);
  await page.locator("#token:focus").waitFor();
  await page.keyboard.insertText(token);
  await page.keyboard.press("Enter");
  return page;
}
