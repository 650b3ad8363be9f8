# Two servers and Prometheus, published on this machine's loopback only. See docs/deployment.md.
name: gymwire

x-server: &server
  image: gymwire:0.1.0
  pull_policy: never
  environment: &settings
    GYMWIRE_TOKEN: ${GYMWIRE_TOKEN:?choose a token for the clients}
    GYMWIRE_SNAPSHOT_KEY: ${GYMWIRE_SNAPSHOT_KEY:?choose a key, and keep it for as long as your snapshots}
    GYMWIRE_HEALTH_PORT: "50052"
    GYMWIRE_METRICS_PORT: "9464"
    GYMWIRE_LOG_FORMAT: json
    GYMWIRE_DRAIN_SECONDS: "25"
  # Longer than the drain, or Docker would kill a server while its clients are still moving.
  stop_grace_period: 35s
  restart: unless-stopped
  cpus: ${SERVER_CPUS:-1}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import grpc, os
        from grpc_health.v1 import health_pb2 as pb, health_pb2_grpc as rpc
        address = "127.0.0.1:" + os.environ["GYMWIRE_HEALTH_PORT"]
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        reply = rpc.HealthStub(channel).Check(pb.HealthCheckRequest(), timeout=5)
        raise SystemExit(reply.status != reply.SERVING)
    interval: 10s
    timeout: 10s
    start_period: 2m
  networks:
    default:
      # One name with a record for each server, for clients in this network.
      aliases: [gymwire]

# A server tells its clients the number of its direct port, so each is published under its own.
services:
  server-a:
    <<: *server
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        EXTRAS: ${EXTRAS:-render}
    pull_policy: build
    environment:
      <<: *settings
      GYMWIRE_DIRECT_PORT: "50071"
    ports: ["127.0.0.1:50061:50051", "127.0.0.1:50071:50071"]

  server-b:
    <<: *server
    # server-a builds the image that both run.
    depends_on: [server-a]
    environment:
      <<: *settings
      GYMWIRE_DIRECT_PORT: "50072"
    ports: ["127.0.0.1:50062:50051", "127.0.0.1:50072:50072"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yml:/etc/prometheus/prometheus.yml:ro"]
