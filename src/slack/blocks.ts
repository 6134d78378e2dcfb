import type { ConfirmationDialog, KnownBlock, MrkdwnElement, PlainTextElement, SectionBlock } from "@slack/web-api";

/** Slack refuses a whole message when one text is too long. These are its limits, in characters. */
export const LIMITS = { header: 150, section: 3000, field: 2000, fields: 10, button: 75, confirm: 300, fallback: 700 };

/** Line breaks and direction marks would let a name pose as another line of the message. */
const oneLine = (text: string) => text.replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}\p{Cs}]+/gu, " ");

export function clip(text: string, limit: number): string {
  return text.length <= limit ? text : `${text.slice(0, limit - 1).replace(/\p{Cs}$/u, "")}…`;
}

/** Every outside string goes through here: Slack finds no markup, link or mention in `plain_text`. */
export function plain(lines: string | readonly string[], limit: number): PlainTextElement {
  return { type: "plain_text", text: clip([lines].flat().map(oneLine).join("\n"), limit) || " ", emoji: false };
}

/** Only for words of our own. */
export function markup(text: string): MrkdwnElement {
  return { type: "mrkdwn", text, verbatim: true };
}

/** The text of the notification. Slack has no plain form of it, so its three control characters are escaped. */
export function fallback(text: string): string {
  return clip(oneLine(text), LIMITS.fallback).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

export function section(lines: string | readonly string[]): SectionBlock {
  return { type: "section", text: plain(lines, LIMITS.section) };
}

export function heading(words: string): SectionBlock {
  return { type: "section", text: markup(`*${words}*`) };
}

/** A bold heading over two columns. */
export function columns(words: string, cells: readonly (readonly string[])[]): SectionBlock {
  return { ...heading(words), fields: cells.slice(0, LIMITS.fields).map((cell) => plain(cell, LIMITS.field)) };
}

export function confirmation(title: string, text: string, verb: string): ConfirmationDialog {
  return {
    title: plain(title, 100),
    text: plain(text, LIMITS.confirm),
    confirm: plain(verb, 30),
    deny: plain("Cancel", 30),
    style: "danger",
  };
}

export interface Message {
  text: string;
  blocks: KnownBlock[];
}
