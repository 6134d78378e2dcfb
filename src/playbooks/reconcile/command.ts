/** Runs a configured command with no shell. Its output may hold secrets, so only how it ended is reported. */
export async function runCommand(
  [program, ...args]: [string, ...string[]],
  variables: Record<string, string>,
  cancelSignal: AbortSignal,
): Promise<void> {
  const { execa } = await import("execa");
  const env = Object.fromEntries(Object.entries(variables).map(([name, value]) => [`SPLITGUARD_${name}`, value]));
  const ended = await execa(program, args, { env, cancelSignal, stdio: "ignore", reject: false });
  cancelSignal.throwIfAborted();
  if (ended.failed)
    throw new Error(`${program} ended with ${ended.code ?? ended.signal ?? `exit code ${ended.exitCode}`}`);
}
