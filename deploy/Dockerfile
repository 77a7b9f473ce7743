# From the repository's root: docker build --file deploy/Dockerfile --tag baton:0.1.0 .

# The binary links glibc and libgcc, so both images must be of the same Debian release.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG BASE_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin baton \
    && mkdir -p /out/state \
    && cp target/release/baton /out/baton

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="Baton" \
      org.opencontainers.image.description="A gateway between services and A2A agents"
COPY --from=build /out/baton /usr/local/bin/baton
# The only folder that Baton writes to. A new volume takes its owner from here.
COPY --from=build --chown=65532:65532 /out/state /var/lib/baton
ENV BATON_STATE_DIR=/var/lib/baton
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
# gRPC, HTTP, and probes with metrics.
EXPOSE 7410 7411 7412
ENTRYPOINT ["/usr/local/bin/baton"]
CMD ["serve"]
