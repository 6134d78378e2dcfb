# From a checkout's root: docker build -f deploy/Dockerfile -t splitguard .
FROM node:22-bookworm-slim AS build
WORKDIR /opt/splitguard
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json tsconfig.build.json ./
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:22-bookworm-slim
# Recovering rows needs the server programs of each PostgreSQL major version in the fleet.
ARG POSTGRES_VERSIONS="15 16 17 18"
# What your fence layers run, and the binlog reader for MySQL or MariaDB.
ARG EXTRA_PACKAGES="openssh-client"
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl gnupg postgresql-common tini \
 && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y \
 && mkdir -p /etc/postgresql-common/createcluster.d \
 && echo "create_main_cluster = false" > /etc/postgresql-common/createcluster.d/none.conf \
 && apt-get install -y --no-install-recommends $(printf 'postgresql-%s ' $POSTGRES_VERSIONS) $EXTRA_PACKAGES \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o node -g node -m 0700 /var/lib/splitguard
WORKDIR /opt/splitguard
COPY package.json LICENSE ./
COPY assets assets
COPY --from=build /opt/splitguard/node_modules node_modules
COPY --from=build /opt/splitguard/dist dist
RUN chmod +x dist/cli/main.js && ln -s /opt/splitguard/dist/cli/main.js /usr/local/bin/splitguard

ENV SPLITGUARD_CONFIG=/etc/splitguard/splitguard.yml
# The user `node`, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /var/lib/splitguard
VOLUME /var/lib/splitguard
EXPOSE 10432
ENTRYPOINT ["tini", "--", "splitguard"]
CMD ["serve", "--web.listen-address", "0.0.0.0:10432"]
