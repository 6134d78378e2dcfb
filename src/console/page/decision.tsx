import { useState } from "preact/hooks";
import type { Plan } from "../../core/incident.ts";
import { approvalCount, approvalEffect, planTitle, rejectionEffect, statusOf, waitingPlan } from "../briefing.ts";
import { useAction } from "./hooks.ts";
import type { IncidentProps } from "./incident.tsx";
import { Ago, Card, Confirm, Problem, sentence } from "./parts.tsx";

type Verb = "approve" | "reject";

export function Decision({ incident, mayAct, post }: IncidentProps) {
  // The plan that was on the screen at the click. If another takes its place, the question is withdrawn.
  const [asked, setAsked] = useState<{ verb: Verb; planId: string }>();
  const { busy, error, run } = useAction();
  const { plan } = incident;
  if (!plan || plan.steps.length === 0) return null;
  const waiting = plan === waitingPlan(incident);
  const title = planTitle(incident, plan);
  const outdated = asked && !(waiting && asked.planId === plan.id);
  const ask = (verb: Verb) => () => setAsked({ verb, planId: plan.id });
  const approvers = plan.approvals.map(({ actor }) => actor).join(", ");

  return (
    <Card
      title={waiting ? "Your decision" : `Plan: ${plan.status}`}
      class={waiting ? `decision ${statusOf(incident).tone}` : ""}
    >
      <h3>{sentence(title)}</h3>
      <Steps plan={plan} />
      {waiting && <p class={plan.destructive ? "notice bad" : ""}>{approvalEffect(incident, plan)}</p>}
      <Problem>{error}</Problem>
      <Problem>{outdated && "The plan changed while you were deciding, so nothing was sent. Read it again."}</Problem>
      {waiting && mayAct && (
        <div class="buttons">
          <button
            type="button"
            class={`solid ${plan.destructive ? "danger" : ""}`}
            disabled={busy}
            onClick={ask("approve")}
          >
            Approve: {title}
          </button>
          <button type="button" disabled={busy} onClick={ask("reject")}>
            Reject
          </button>
        </div>
      )}
      {waiting && mayAct === false && <p class="notice quiet">Your token may only view. An operator can decide.</p>}
      <p class="soft small">
        {waiting && `Why a person is asked: ${plan.reason.replace(/\.$/, "")}. `}
        Plan {plan.id}
        {(approvers || plan.approvals_required > 1) && `, with ${approvalCount(plan)}`}
        {approvers && ` (${approvers})`}
        {waiting && (
          <>
            , expires <Ago at={plan.expires_at} />
          </>
        )}
        .
      </p>
      {asked && !outdated && (
        <Confirm
          title={asked.verb === "approve" ? `${sentence(title)} in ${incident.cluster}?` : "Reject this plan?"}
          verb={asked.verb === "approve" ? `Yes, ${title}` : "Yes, reject"}
          onConfirm={() => {
            setAsked(undefined);
            void run(() => post(asked.verb, { plan: asked.planId }));
          }}
          onClose={() => setAsked(undefined)}
        >
          <p>{(asked.verb === "approve" ? approvalEffect : rejectionEffect)(incident, plan)}</p>
        </Confirm>
      )}
    </Card>
  );
}

function Steps({ plan }: { plan: Plan }) {
  return (
    <ol class="steps">
      {plan.steps.map((step) => (
        <li key={step}>{step}</li>
      ))}
    </ol>
  );
}
