export { type Certificates, makeCertificates } from "./certificates.ts";
export { Lab, type RunOptions, serverUser } from "./lab.ts";
export { Postgres, type PostgresOptions, startPostgres } from "./postgres.ts";
export { ADMIN, PostgresServer } from "./postgres-server.ts";
export { isRoot, postgresBinDir, program, programDir, repositoryDir } from "./programs.ts";
export { Service } from "./service.ts";
export { waitFor } from "./wait.ts";
