// Loaded into a server under test: each SIGUSR2 prints what is left of its heap after a full collection.
process.on("SIGUSR2", () => {
  globalThis.gc();
  console.log(`live heap ${process.memoryUsage().heapUsed}`);
});
