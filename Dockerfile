# The first two must be of the same Debian release, since the binary links to its C library and OpenSSL.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim
ARG TOOLS_IMAGE=docker.io/mambaorg/micromamba:2.3.2

# The versions are those that the tests run. micromamba checks each package against its published SHA-256.
FROM ${TOOLS_IMAGE} AS tools
USER root
COPY scripts/tools /tools
ENV CONDA_PKGS_DIRS=/packages
# They are not stripped, because strip refuses conda-forge's sops and cosign. Their licences take 17 MB as plain files.
RUN bin=$(/tools kustomize helm sops cosign) \
    && install -D --target-directory=/out/bin "$bin/kustomize" "$bin/helm" "$bin/sops" "$bin/cosign" \
    && cd /packages && tar --create --gzip --file /out/licenses.tar.gz $(find . -path '*/info/licenses' -prune)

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

FROM ${RUNTIME_IMAGE} AS debian
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates gpg jsonnet libssl3 openssh-client procps tini tzdata \
    && useradd --uid 65532 --user-group --no-log-init --home-dir /tmp towline
COPY --from=tools /out/bin/ /usr/local/bin/
COPY --from=build /src/target/release/towline /usr/local/bin/towline
COPY scripts/image-root /image-root
# The second line is for `kubectl exec`, where kill sends SIGHUP, and for `kubectl cp`, which needs tar.
RUN /image-root /out towline tini sh cosign gpg helm jsonnet kustomize sops ssh-keygen \
        cat df du env grep id kill ls ps sleep tar test \
    && install --directory --mode 1777 /out/tmp \
    && install --directory --owner towline --group towline /out/var/cache/towline
COPY --from=tools /out/licenses.tar.gz /out/usr/share/doc/conda-forge/
COPY LICENSE /out/usr/share/doc/towline/

FROM scratch
COPY --from=debian /out/ /
ENV PATH=/usr/local/bin:/usr/bin
ENV TOWLINE_WORK_DIR=/var/cache/towline
# Apart from /dev/shm, the only places that towline writes to. As volumes, they let --read-only work.
VOLUME ["/var/cache/towline", "/tmp"]
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532
# tini passes signals on, and reaps a killed renderer's children, such as the helm that kustomize started.
ENTRYPOINT ["tini", "--", "towline"]
CMD ["run"]
