import type { Incident, Plan } from "../core/incident.ts";
import { type Clock, isoNow } from "../support/clock.ts";
import { UserError } from "../support/errors.ts";
import { type IncidentBook, isVisible, type Note } from "./book.ts";

export interface ApprovalSettings {
  /** How long a plan waits before it must be proposed anew. */
  readonly expire_after: number;
  /** How many different people must approve each kind of plan. */
  readonly required: Readonly<Record<Plan["kind"], number>>;
  /** One name for the actors that are one person. */
  personOf?(actor: string): string;
}

export type PlanOutline = Pick<Plan, "kind" | "term" | "steps" | "reason" | "destructive" | "status">;

/** The one approval path, behind Slack, the console and the CLI. */
export class Plans {
  readonly #book: IncidentBook;
  readonly #clock: Clock;
  readonly #settings: () => ApprovalSettings;
  readonly #termOf: (cluster: string) => string | undefined;

  constructor(
    book: IncidentBook,
    clock: Clock,
    settings: () => ApprovalSettings,
    termOf: (cluster: string) => string | undefined,
  ) {
    this.#book = book;
    this.#clock = clock;
    this.#settings = settings;
    this.#termOf = termOf;
  }

  /** A new plan, for the caller to put on its incident. */
  draft(outline: PlanOutline): Plan {
    const { expire_after, required } = this.#settings();
    return {
      ...outline,
      id: this.#book.newPlanId(),
      expires_at: isoNow(this.#clock, expire_after),
      approvals_required: required[outline.kind],
      approvals: [],
    };
  }

  /** Counts once per person. The runner looks again before it acts, so an approval alone changes nothing. */
  approve(id: string, planId: string, actor: string): Promise<Incident> {
    return this.#decide(id, planId, (plan, incident) => {
      if (Date.parse(plan.expires_at) <= this.#clock.wallMs()) throw new UserError(`plan ${planId} has expired`, 409);
      if (plan.term !== (this.#termOf(incident.cluster) ?? plan.term)) {
        throw new UserError(`leadership has changed since plan ${planId} was proposed`, 409);
      }
      const { personOf = (name: string) => name } = this.#settings();
      if (plan.approvals.some((approval) => personOf(approval.actor) === personOf(actor))) {
        throw new UserError(`${actor} has already approved plan ${planId}; it needs another person`, 409);
      }
      plan.approvals.push({ actor, at: isoNow(this.#clock) });
      if (plan.approvals.length >= plan.approvals_required) plan.status = "approved";
      const count = `${plan.approvals.length} of ${plan.approvals_required}`;
      return { actor, kind: "approved", message: `Approved the ${plan.kind} plan ${planId} (${count}).` };
    });
  }

  /** The plan is not proposed again within its term. */
  reject(id: string, planId: string, actor: string): Promise<Incident> {
    return this.#decide(id, planId, (plan) => {
      plan.status = "rejected";
      return { actor, kind: "rejected", message: `Rejected the ${plan.kind} plan ${planId}.` };
    });
  }

  /** Ends the incident. A fence that is up stays up, and is still lifted when its node leads again. */
  async close(id: string, actor: string, reason?: string): Promise<Incident> {
    this.find(id);
    await this.#book.update(id, (incident) => {
      if (incident.outcome) throw new UserError(`incident ${id} is already ${incident.outcome}`, 409);
      incident.outcome = "closed";
      incident.closed_at = isoNow(this.#clock);
      if (incident.plan?.status === "waiting" || incident.plan?.status === "approved") incident.plan.status = "void";
      return { actor, kind: "closed", message: reason ? `Closed: ${reason}` : "Closed." };
    });
    return this.find(id);
  }

  find(id: string): Incident {
    const incident = this.#book.get(id);
    if (!incident || !isVisible(incident)) throw new UserError(`there is no incident ${id}`, 404);
    return incident;
  }

  async #decide(id: string, planId: string, decide: (plan: Plan, incident: Incident) => Note): Promise<Incident> {
    this.find(id);
    const edit = (incident: Incident) => {
      const { plan } = incident;
      if (plan?.id !== planId) throw new UserError(`plan ${planId} is not the current plan of incident ${id}`, 409);
      if (plan.status !== "waiting") throw new UserError(`plan ${planId} is not waiting: it is ${plan.status}`, 409);
      return decide(plan, incident);
    };
    await this.#book.update(id, edit, undefined, { refusable: true });
    return this.find(id);
  }
}
