export function signal(pid: number, name: NodeJS.Signals): void;
export function statFields(pid: number): string[];
export function isAlive(pid: number): boolean;
export function withDescendants(pids: number[]): number[];
export function postmasterOf(dataDir: string): number | undefined;
