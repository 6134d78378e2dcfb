import type { Journal } from "./journal.ts";

const REQUESTS = "requests";

export interface LookRequest {
  /** Who asked, and with which alert. */
  readonly actor: string;
  readonly alert: string;
}

/** An alert is only a request to look again. It stays in the journal until that look has been taken. */
export class LookRequests {
  readonly #journal: Journal;
  readonly #repeated = new Map<string, LookRequest>();

  constructor(journal: Journal) {
    this.#journal = journal;
    // Another instance took the look, and cannot know of an alert that came here meanwhile.
    journal.onChange((collection, cluster) => {
      const request = collection === REQUESTS && !this.pending(cluster) && this.#repeated.get(cluster);
      if (request && this.#repeated.delete(cluster)) void this.add(cluster, request);
    });
  }

  onRequest(listener: (cluster: string) => void): void {
    this.#journal.onChange(
      (collection, cluster) => collection === REQUESTS && this.pending(cluster) && listener(cluster),
    );
  }

  /** Any number of alerts for one cluster make one request. Resolves with whether it is durable. */
  add(cluster: string, request: LookRequest): Promise<boolean> {
    if (this.pending(cluster)) this.#repeated.set(cluster, request);
    return this.#journal.update<LookRequest>(REQUESTS, cluster, (current) => current ?? request);
  }

  pending(cluster: string): LookRequest | undefined {
    return this.#journal.all<LookRequest>(REQUESTS).get(cluster);
  }

  /** Call before a look, and call the result after it. An alert that came in between gets a look of its own. */
  take(cluster: string): () => void {
    this.#repeated.delete(cluster);
    return () => {
      if (!this.#repeated.has(cluster)) void this.#journal.update(REQUESTS, cluster, () => undefined);
    };
  }
}
