global:
  scrape_interval: 5s

scrape_configs:
  - job_name: gymwire
    static_configs:
      - targets: ["server-a:9464", "server-b:9464"]
