global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: baton
    static_configs:
      - targets: ["baton:7412"]
  # Down unless the `demo` profile runs.
  - job_name: demo
    static_configs:
      - targets: ["127.0.0.1:7411"]
