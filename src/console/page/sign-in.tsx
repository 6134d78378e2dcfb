import { useEffect, useRef } from "preact/hooks";
import { ApiError, call, session } from "./client.ts";
import { useAction } from "./hooks.ts";
import { Problem } from "./parts.tsx";

export function SignIn({ onSignedIn }: { onSignedIn(): void }) {
  const input = useRef<HTMLInputElement>(null);
  const { busy, error, run } = useAction();
  useEffect(() => input.current?.focus(), []);

  async function signIn() {
    const token = input.current?.value.trim() ?? "";
    if (/[^ -~]/.test(token)) throw new ApiError("the token holds a character that a token cannot have");
    await call("whoami", { token });
    session.begin(token);
    onSignedIn();
  }

  const submit = (event: Event) => {
    event.preventDefault();
    void run(signIn);
  };
  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <h1 class="brand">
          <img src="console/icon.svg" alt="" /> splitguard
        </h1>
        <label for="token">Token</label>
        <input id="token" ref={input} type="password" autocomplete="current-password" required />
        <Problem>{error && `Not signed in: ${error}.`}</Problem>
        <button type="submit" class="solid" disabled={busy}>
          Sign in
        </button>
        <p class="soft">
          Use your own from <code>tokens</code>, or the administrator's: the file <code>token</code> in the data folder,
          unless <code>token_file</code> names another. It stays in this tab.
        </p>
      </form>
    </main>
  );
}
