import { fenceMayBeUp } from "../core/incident.ts";
import { isVisible } from "../incidents/book.ts";
import { isoNow } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { type PlaybookContext, SQL_LAYER } from "./context.ts";
import { foundFence, incidentFor, recordVerdict, type Scene } from "./records.ts";
import { addressesOf, type Target } from "./target.ts";

/**
 * Undoes every layer, last first. It needs neither the journal nor the authority, and goes on past a layer that
 * fails. Resolves with what failed, if anything did.
 */
export async function lift(
  context: PlaybookContext,
  scene: Scene,
  target: Target,
  reason: string,
  actor?: string,
): Promise<string | undefined> {
  const { cluster, snapshot, node, incident } = scene;
  const started = incident && fenceMayBeUp(incident) ? (incident.fence?.layers ?? []) : [];
  const failures = new Map<string, string>();
  const attempt = (name: string, work: () => Promise<void>) =>
    work().catch((error) => void failures.set(name, messageOf(error)));

  for (const name of started.filter((layer) => layer !== SQL_LAYER).toReversed()) {
    const layer = context.layersFor(cluster).find((known) => known !== SQL_LAYER && known.name === name);
    await attempt(name, async () => {
      if (!layer || layer === SQL_LAYER) throw new Error("the config no longer has this layer");
      await layer.undo({ snapshot, node, engine: cluster.engine });
    });
  }
  let wasOnNode = node.server?.fence !== undefined;
  if (wasOnNode || started.includes(SQL_LAYER) || target.grip) {
    await attempt(SQL_LAYER, async () => {
      const grip = target.grip ?? (await target.lock(addressesOf(node, snapshot)));
      if (!grip) throw new Error(target.error);
      wasOnNode = grip.inspection.fence !== undefined;
      await grip.session.lift();
    });
  }

  const error = [...failures].map(([name, message]) => `${name}: ${message}`).join("; ") || undefined;
  if (wasOnNode || started.length > 0 || (incident && fenceMayBeUp(incident))) {
    await recordLift(context, scene, { reason, actor, error, left: [...failures.keys()] });
  } else if (incident) await disarm(context, incident.id);
  return error;
}

async function disarm({ book }: PlaybookContext, id: string): Promise<void> {
  const incident = book.get(id);
  if (incident && !isVisible(incident)) await book.discard(id);
  else await book.update(id, ({ fence }) => void (fence && Object.assign(fence, { status: "lifted" })));
}

async function recordLift(
  context: PlaybookContext,
  scene: Scene,
  { reason, actor, error, left }: { reason: string; actor?: string; error?: string; left: string[] },
): Promise<void> {
  const { node } = scene;
  const blank = incidentFor(context, scene);
  const at = isoNow(context.clock);
  await context.book.update(
    blank.id,
    (draft) => {
      const notes = isVisible(draft) ? [] : recordVerdict(draft, scene, foundFence(node), at);
      const kind = node.server?.fence?.kind ?? "manual";
      const record = draft.fence ?? {
        status: "verified",
        // It was found on the node. Taken for one from outside, it would be set again once it is gone.
        verified_by: SQL_LAYER,
        kind,
        term: "",
        automatic: false,
        started_at: at,
        layers: [],
      };
      const stillUp = record.status === "armed" || record.status === "lifted" ? "failed" : record.status;
      draft.fence = { ...record, status: error ? stillUp : "lifted", layers: left, error };
      if (error === undefined && node.server?.role === "standby" && draft.reconciliation?.final)
        draft.reconciliation.released_at = at;
      if (error === undefined && draft.plan?.kind === "fence" && draft.plan.status === "approved")
        draft.plan.status = "void";
      if (error === undefined)
        notes.push({ actor, kind: "fence-lifted", message: `Lifted the fence on ${node.name}: ${reason}.` });
      else if (error !== record.error)
        notes.push({ actor, kind: "lift-failed", message: `The fence on ${node.name} is still up. ${error}` });
      return notes;
    },
    blank,
  );
}
