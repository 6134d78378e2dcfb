import { messageOf } from "../../support/errors.ts";
import type { RaftStatus } from "./api.ts";

export interface RaftAnswer {
  readonly url: string;
  readonly status?: RaftStatus;
  readonly error?: string;
}

export const isSound = (status: RaftStatus | undefined): status is RaftStatus =>
  status?.Healthy === true && status.IsPartOfQuorum;

/** The URL of a leader whom a majority of its peers name. One that has lost them still claims quorum for a moment. */
export function leaderAmong(answers: readonly RaftAnswer[]): string | undefined {
  const sound = answers.flatMap(({ status }) => (isSound(status) ? [status] : []));
  return answers.find(({ status }) => {
    if (!isSound(status) || status.State !== "Leader") return false;
    const backers = sound.filter(({ Leader }) => Leader === status.Leader).map(({ RaftAdvertise }) => RaftAdvertise);
    return new Set(backers).size > status.Peers.length / 2;
  })?.url;
}

/** Asks every node. With `early`, resolves as soon as a leader is certain, so that a hung minority delays nothing. */
export function askRaft(
  urls: readonly string[],
  ask: (url: string) => Promise<RaftStatus>,
  early: boolean,
): Promise<RaftAnswer[]> {
  return new Promise((resolve) => {
    const answers: RaftAnswer[] = [];
    for (const url of urls) {
      void ask(url)
        .then(
          (status) => answers.push({ url, status }),
          (error) => answers.push({ url, error: messageOf(error) }),
        )
        .then(() => {
          if (answers.length === urls.length || (early && leaderAmong(answers))) resolve([...answers]);
        });
    }
  });
}

export function whyNoLeader(answers: readonly RaftAnswer[]): string {
  const peers = Math.max(0, ...answers.map(({ status }) => status?.Peers.length ?? 0));
  if (answers.length <= peers / 2)
    return `orchestrator has ${peers} raft nodes, and too few of them are listed in urls`;
  const error = answers.find((answer) => answer.error)?.error;
  return `no orchestrator leads a raft majority${error ? ` (${error})` : ""}`;
}
