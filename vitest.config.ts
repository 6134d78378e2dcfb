import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // Real-server tests mostly wait on leases and elections, so three files share two cores well.
    maxWorkers: 3,
    maxConcurrency: 3,
    testTimeout: 120_000,
    hookTimeout: 180_000,
  },
});
