# From the top of the checkout: docker build --file deploy/Dockerfile --tag doorbell .
FROM rust:1.95-bookworm AS build
ARG FEATURES="grpc kafka mongodb postgresql"
# Kafka's client is built with CMake.
RUN apt-get update && apt-get install --yes --no-install-recommends cmake
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --package doorbell --features "$FEATURES" \
    && install --strip target/release/doorbell /usr/bin/doorbell

FROM debian:bookworm-slim
# The roots by which webhooks, key servers and brokers are verified, and the TLS of Kafka's client.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /usr/bin/doorbell /usr/bin/
# The default state_dir, where revocations outlive a restart. A new volume gets this owner and mode.
ENV STATE_DIRECTORY=/var/lib/doorbell
RUN install --directory --owner=65532 --group=65532 --mode=700 /var/lib/doorbell
VOLUME /var/lib/doorbell
# A doorbell.toml that is mounted here is read. The image holds no configuration and no secret.
WORKDIR /etc/doorbell
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["doorbell"]
CMD ["serve"]
