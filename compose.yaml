# Tarn on MinIO, to try out: `docker compose up`. It prints a password and a link to the console.
name: tarn

x-tarn: &tarn
  build: .
  image: tarn
  environment:
    TARN_STORE: s3://tarn/main
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_ACCESS_KEY_ID: tarn
    AWS_SECRET_ACCESS_KEY: &password ${MINIO_PASSWORD:-only-for-trying-out}
    AWS_EC2_METADATA_DISABLED: "true"

services:
  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio}
    command: server /data
    environment:
      MINIO_ROOT_USER: tarn
      MINIO_ROOT_PASSWORD: *password
      MINIO_UPDATE: "off"
    volumes: [bucket:/data]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 1s
      retries: 60

  bucket:
    <<: *tarn
    command: store init s3://tarn/main
    depends_on:
      minio: { condition: service_healthy }

  tarn:
    <<: *tarn
    ports: ["127.0.0.1:5433:5433", "127.0.0.1:8433:8433"]
    volumes: [data:/data]
    # A clean stop puts the last commits in the bucket.
    stop_grace_period: 40s
    depends_on:
      bucket: { condition: service_completed_successfully }

volumes:
  bucket:
  data:
