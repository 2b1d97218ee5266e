# One image for gateways and workers. From the repository's root:
#
#     docker build --file deploy/Dockerfile --tag REGISTRY/stockade:0.1.0 .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin stockade

FROM debian:trixie-slim
# The first line is what a worker needs. The `host` template shows this image's /usr, so the second is what sandboxes get
# when they name no template.
RUN apt-get update && apt-get install --yes --no-install-recommends \
      ca-certificates e2fsprogs xfsprogs \
      curl git procps python3 python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/stockade /usr/bin/stockade
ENV STOCKADE_DATA_DIR=/var/lib/stockade/data
# A worker must be the only process in its cgroup, so there is no init in front of it.
ENTRYPOINT ["/usr/bin/stockade"]
