// Loaded into a server under test: each SIGUSR2 moves its wall clock one day ahead.
const realNow = Date.now;
let offsetMs = 0;
Date.now = () => realNow() + offsetMs;
process.on("SIGUSR2", () => {
  offsetMs += 24 * 3600_000;
});
