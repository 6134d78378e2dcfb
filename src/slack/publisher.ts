import { statusOf, waitingPlan } from "../console/briefing.ts";
import type { Incident } from "../core/incident.ts";
import { isVisible } from "../incidents/book.ts";
import type { Runtime } from "../runtime.ts";
import { isoNow } from "../support/clock.ts";
import { isGone, isRefusal, isUnfit, type SlackApi } from "./api.ts";
import type { Message } from "./blocks.ts";
import { eventsMessage, eventsThatFit, incidentMessage, textOnly } from "./message.ts";
import { cursorAt, digestOf, needsAttention, POSTINGS, type Posting, unpostedEvents } from "./postings.ts";

export type PublisherPorts = Pick<Runtime, "book" | "journal" | "clock" | "actsOn" | "config">;

interface Debt {
  /** Whatever Slack keeps refusing goes to the back, so that it holds up no other incident. */
  refusals: number;
  /** Rendered once per change, and only when its turn comes. */
  rendered?: { message: Message; digest: string };
}

interface Job {
  readonly incident: Incident;
  readonly posting: Posting;
  readonly debt: Debt;
}

/**
 * Brings Slack in line with the journal. There is no queue of messages to lose or to fall behind on: each call sends
 * the present state, and the journal says what was sent.
 */
export class Publisher {
  readonly #ports: PublisherPorts;
  readonly #api: SlackApi;
  readonly #startedAt: string;
  readonly #debts = new Map<string, Debt>();

  constructor(ports: PublisherPorts, api: SlackApi) {
    this.#ports = ports;
    this.#api = api;
    this.#startedAt = isoNow(ports.clock);
    for (const incident of ports.book.list()) {
      const posting = this.#postings.get(incident.id);
      if (!incident.outcome || (posting && !posting.settled)) this.notice(incident.id);
    }
  }

  get backlog(): number {
    return this.#jobs().length;
  }

  /** Runs inside the fence's own journal write, so it only makes a note. */
  notice(id: string): void {
    this.#debts.set(id, { refusals: this.#debts.get(id)?.refusals ?? 0 });
  }

  /** Journals which messages are owed, and forgets the debts that are paid. It makes no call. */
  takeStock(): void {
    const { book, journal, actsOn } = this.#ports;
    for (const [id, debt] of this.#debts) {
      const incident = book.get(id);
      const posting = this.#postings.get(id);
      if (!incident || !isVisible(incident)) {
        if (posting) void journal.update(POSTINGS, id, () => undefined);
        this.#debts.delete(id);
      } else if (!posting) {
        const isHistory = incident.closed_at !== undefined && incident.closed_at < this.#startedAt;
        if (isHistory) this.#debts.delete(id);
        else if (actsOn(incident.cluster)) void this.#record(id, {});
      } else if (this.#isPaid({ incident, posting, debt })) {
        const settled = incident.outcome !== undefined;
        if (settled !== Boolean(posting.settled) && actsOn(incident.cluster)) void this.#record(id, { settled });
        this.#debts.delete(id);
      }
    }
  }

  /** A first message, or else a reply: they share Slack's rate for the channel. */
  postNext(): Promise<boolean> {
    const jobs = this.#jobs().filter(({ incident, posting }) => !posting.place || unpostedEvents(incident, posting)[0]);
    const [job] = jobs.sort((a, b) => a.debt.refusals - b.debt.refusals || hasPlace(a) - hasPlace(b));
    return this.#attempt(job, async (job) => {
      const { incident, posting } = job;
      const { place } = posting;
      if (!place) {
        const { message, digest } = this.#rendered(job);
        const posted = await deliver(incident, message, (content) => this.#api.post(content));
        return { place: posted, digest, announced_at: incident.events.at(-1)?.at };
      }
      const events = eventsThatFit(incident, unpostedEvents(incident, posting));
      const alarming = !incident.outcome && events.some((event) => needsAttention(event, posting));
      await deliver(incident, eventsMessage(incident, events), (content) => this.#api.reply(place, content, alarming));
      return { thread: events.map(cursorAt).at(-1) };
    });
  }

  updateNext(): Promise<boolean> {
    const job = this.#jobs().find((job) => job.posting.place && job.posting.digest !== this.#rendered(job).digest);
    return this.#attempt(job, async (job) => {
      const { message, digest } = this.#rendered(job);
      const { place } = job.posting;
      if (place) await deliver(job.incident, message, (content) => this.#api.update(place, content));
      return { digest, updated_at: isoNow(this.#ports.clock) };
    });
  }

  async #attempt(job: Job | undefined, send: (job: Job) => Promise<Posting>): Promise<boolean> {
    if (!job) return false;
    const { id } = job.incident;
    let refusals = 0;
    try {
      await this.#record(id, await send(job));
    } catch (error) {
      if (!isGone(error) || !job.posting.place) {
        refusals = job.debt.refusals + Number(isRefusal(error));
        throw error;
      }
      // The message was deleted, or its channel is out of reach. A new one takes its place.
      await this.#ports.journal.update<Posting>(POSTINGS, id, (current) =>
        current?.place?.ts === job.posting.place?.ts ? {} : current,
      );
    } finally {
      // Also when the debt looked paid meanwhile: what was just sent may be older than the incident is now.
      this.#debts.set(id, { refusals });
    }
    return true;
  }

  /** The incidents that this instance speaks for, most urgent first. */
  #jobs(): Job[] {
    const { book, actsOn } = this.#ports;
    const jobs = [...this.#debts].flatMap(([id, debt]) => {
      const [incident, posting] = [book.get(id), this.#postings.get(id)];
      return incident && posting && actsOn(incident.cluster) ? { incident, posting, debt } : [];
    });
    return jobs
      .map((job) => ({ ...job, urgency: urgency(job), updatedMs: Date.parse(job.posting.updated_at ?? "") || 0 }))
      .sort((a, b) => a.debt.refusals - b.debt.refusals || b.urgency - a.urgency || a.updatedMs - b.updatedMs);
  }

  #isPaid(job: Job): boolean {
    const { incident, posting } = job;
    if (!posting.place || unpostedEvents(incident, posting).length > 0) return false;
    return posting.digest === this.#rendered(job).digest;
  }

  #rendered({ incident, debt }: Job): NonNullable<Debt["rendered"]> {
    if (!debt.rendered) {
      const { slack, external_url } = this.#ports.config;
      const audience = { canApprove: Boolean(slack?.approvers.length), consoleUrl: external_url };
      const message = incidentMessage(incident, audience);
      debt.rendered = { message, digest: digestOf(message) };
    }
    return debt.rendered;
  }

  get #postings(): ReadonlyMap<string, Posting> {
    return this.#ports.journal.all<Posting>(POSTINGS);
  }

  #record(id: string, news: Posting): Promise<boolean> {
    return this.#ports.journal.update<Posting>(POSTINGS, id, (current) => ({ ...current, ...news }));
  }
}

/** Content that Slack refuses would be refused for ever, and nobody would hear of the incident. */
function deliver<T>(incident: Incident, message: Message, send: (message: Message) => Promise<T>): Promise<T> {
  return send(message).catch((error) => (isUnfit(error) ? send(textOnly(incident, message)) : Promise.reject(error)));
}

const hasPlace = ({ posting }: Job) => Number(posting.place !== undefined);

/** News outranks a count of commits that has merely grown, and among news, a question outranks a report. */
function urgency({ incident, posting }: Job): number {
  const isNews = !posting.place || (incident.events.at(-1)?.at ?? "") > (posting.updated_at ?? "");
  return isNews ? 1 + Number(statusOf(incident).tone === "bad") + Number(waitingPlan(incident) !== undefined) : 0;
}
