# Debian's Node is new enough for the console from trixie on.
FROM rust:1-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev libprotobuf-dev nodejs npm protobuf-compiler
WORKDIR /tarn
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/tarn/target \
    cargo build --locked --release --bin tarn && cp target/release/tarn /usr/local/bin/

FROM debian:trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group tarn && install -d -o tarn -g tarn /data
COPY --from=build /usr/local/bin/tarn /usr/local/bin/
USER 10001:10001
ENV TARN_DATA=/data TARN_PG_ADDR=0.0.0.0:5433 TARN_HTTP_ADDR=0.0.0.0:8433
VOLUME /data
EXPOSE 5433 8433
ENTRYPOINT ["tarn"]
CMD ["start"]
