# The first two must be of the same Debian release, since the binary links to its C library and OpenSSL.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim
ARG TOOLS_IMAGE=docker.io/mambaorg/micromamba:2.3.2

# The versions are those that the tests run. micromamba checks each package against its published SHA-256.
FROM ${TOOLS_IMAGE} AS tools
USER root
COPY scripts/tools /tools
RUN bin=$(/tools kustomize helm sops cosign) \
    && install -D --target-directory=/out "$bin/kustomize" "$bin/helm" "$bin/sops" "$bin/cosign"

# Built around an empty program, so that this layer lasts until a dependency changes.
FROM ${BUILD_IMAGE} AS dependencies
ARG CARGO_BUILD_JOBS=default
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
RUN mkdir -p src && echo 'fn main() {}' >src/main.rs && cargo build --release --locked

FROM dependencies AS build
ARG CARGO_BUILD_JOBS=default
COPY config config
COPY src src
# COPY keeps a file's time, and cargo would take the empty program for the newer one.
RUN touch src/main.rs && cargo build --release --locked

FROM ${RUNTIME_IMAGE}
# procps has kill, which `kubectl exec` needs to send SIGHUP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git gpg jsonnet libssl3 openssh-client procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-log-init --home-dir /tmp towline \
    && install --directory --owner towline --group towline /var/cache/towline
COPY --from=tools /out/ /usr/local/bin/
COPY --from=build /src/target/release/towline /usr/local/bin/towline
ENV TOWLINE_WORK_DIR=/var/cache/towline
# Apart from /dev/shm, the only places that towline writes to. As volumes, they let --read-only work.
VOLUME ["/var/cache/towline", "/tmp"]
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532
# tini passes signals on, and reaps a killed renderer's children, such as the helm that kustomize started.
ENTRYPOINT ["tini", "--", "towline"]
CMD ["run"]
