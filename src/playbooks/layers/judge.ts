/** What was seen of a node from outside, after a layer's command ran. */
export interface Sighting {
  /** The node answered just before the command. Only then does its silence mean anything. */
  readonly seenBefore: boolean;
  /** Whether splitguard can open a new connection. */
  readonly acceptsNew: boolean;
  /** `silent`: no connection of splitguard's gets an answer. `answers`: one does, but it cannot count sessions. */
  readonly inside: "silent" | "answers" | "undecided" | { readonly commits: number; readonly sessions: number };
  /** Absent when the layer has no verify command. */
  readonly confirmation?: { readonly objection?: string };
}

export interface Judgement {
  readonly verified: boolean;
  readonly says: string;
}

const yes = (says: string): Judgement => ({ verified: true, says });
const no = (says: string): Judgement => ({ verified: false, says });

/** A verify command can add to what splitguard sees for itself, but never overrule it. */
export function judge({ seenBefore, acceptsNew, inside, confirmation }: Sighting): Judgement {
  const hole = acceptsNew ? "" : "new connections are refused, but established ones stay open: ";
  if (typeof inside === "object" && inside.commits !== 0) return no(`${hole}commits go on`);
  if (typeof inside === "object" && inside.sessions > 0) return no(`${hole}clients are still connected`);
  if (inside === "answers") return no(`${hole}the node still answers, and its sessions cannot be counted`);
  if (inside === "undecided") return no("an established connection has neither answered nor failed yet");
  if (confirmation?.objection !== undefined)
    return no(`the verify command does not confirm it: ${confirmation.objection}`);

  const confirmed = confirmation ? ", and the verify command confirms it" : "";
  if (inside !== "silent") {
    return acceptsNew && !confirmation
      ? no("splitguard can still connect, so an idle node would look the same; the layer needs a verify command")
      : yes(`no client is left and commits have stopped${acceptsNew ? "" : ", new connections fail"}${confirmed}`);
  }
  if (seenBefore && !acceptsNew) return yes(`it no longer answers on established or new connections${confirmed}`);
  if (confirmation) return yes("splitguard cannot look into it, and the verify command confirms the fence");
  return no(
    seenBefore
      ? "its port still accepts connections; the layer needs a verify command"
      : "it could not be seen beforehand, so its silence proves nothing without a verify command",
  );
}
