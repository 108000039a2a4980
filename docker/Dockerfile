# From the top of the repository: docker build -f docker/Dockerfile -t wlm-proxy .

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/wlm-proxy /usr/local/bin/
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin wlm \
    && install -d -o wlm -g wlm -m 700 /var/lib/wlm-proxy
USER 10001:10001
# Inside a container, loopback would be out of everybody's reach.
ENV WLM_LISTEN=0.0.0.0:3307 WLM_DATA_DIR=/var/lib/wlm-proxy
VOLUME /var/lib/wlm-proxy
EXPOSE 3307
# The console answers while the server is down, which is no reason to restart the proxy.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["wlm-proxy", "sql", "wlm status"]
ENTRYPOINT ["wlm-proxy"]
