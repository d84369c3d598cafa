# Untested: no container engine has built or run this file. See docs/guides/install.md.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package tidings && strip target/release/tidings

# The same Debian release as above, so that the C library fits.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 tidings \
    && useradd --uid 10001 --gid tidings --home-dir /var/lib/tidings --shell /usr/sbin/nologin tidings \
    && install -d -o tidings -g tidings -m 700 /var/lib/tidings
COPY --from=build /source/target/release/tidings /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/tidings/

# By number, so that an orchestrator can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/tidings
# This is not loopback, so --dev is refused. --allow-http and --allow-network let it reach local receivers.
ENV TIDINGS_LISTEN=0.0.0.0:8484 TIDINGS_DATA_DIR=/var/lib/tidings
VOLUME /var/lib/tidings
EXPOSE 8484
ENTRYPOINT ["tidings"]
CMD ["serve"]
