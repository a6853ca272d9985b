# From the repository's root: docker build -f deploy/Dockerfile -t vouchsafe .
# Mount the config at /etc/vouchsafe, with `listen: 0.0.0.0:7700` and `data_dir: /var/lib/vouchsafe`.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY example example
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/vouchsafe vouchsafe
COPY --from=build /src/target/release/vouchsafe /usr/local/bin/
USER vouchsafe
WORKDIR /etc/vouchsafe
VOLUME /var/lib/vouchsafe
EXPOSE 7700
ENTRYPOINT ["vouchsafe"]
CMD ["serve"]
