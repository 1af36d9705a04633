# Prometheus rules for kafka_status.  They expect the scrape job to be named nginx-kafka.

groups:
  - name: nginx-kafka
    rules:
      - alert: KafkaUnreachable
        expr: up{job="nginx-kafka"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus gets no metrics from {{ $labels.instance }}."

      - alert: KafkaNotReady
        expr: nginx_kafka_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is not ready; its /ready says why."

      # Each node gives the figures of its whole cluster, so these four fire once for each cluster.
      - alert: KafkaNodeDown
        expr: max by (cluster_id) (nginx_kafka_fenced_nodes * on (instance, name) group_left (cluster_id) nginx_kafka_node_info) > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "Nodes of cluster {{ $labels.cluster_id }} are fenced: {{ $value }}."

      - alert: KafkaOfflinePartitions
        expr: max by (cluster_id) (nginx_kafka_offline_partitions * on (instance, name) group_left (cluster_id) nginx_kafka_node_info) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Partitions of cluster {{ $labels.cluster_id }} can be neither written nor read: {{ $value }}."

      - alert: KafkaTooFewReplicas
        expr: max by (cluster_id) (nginx_kafka_under_min_isr_partitions * on (instance, name) group_left (cluster_id) nginx_kafka_node_info) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Partitions of cluster {{ $labels.cluster_id }} refuse acks=all: {{ $value }}."

      - alert: KafkaUnderReplicated
        expr: max by (cluster_id) (nginx_kafka_under_replicated_partitions * on (instance, name) group_left (cluster_id) nginx_kafka_node_info) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Partitions of cluster {{ $labels.cluster_id }} have a replica out of sync: {{ $value }}."

      - alert: KafkaFailedReplicas
        expr: nginx_kafka_failed_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} cannot use some logs; see its error log."

      - alert: KafkaControllerFlapping
        expr: increase(nginx_kafka_controller_changes_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} keeps seeing new controllers."

      - alert: KafkaDiskFilling
        expr: nginx_kafka_disk_free_bytes / nginx_kafka_disk_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."

      - alert: KafkaZoneFilling
        expr: nginx_kafka_zone_usage_ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.table }} of {{ $labels.name }} on {{ $labels.instance }} nearly fill their table; raise zone_size."

      - alert: KafkaConnectionsRefused
        expr: increase(nginx_kafka_connections_closed_total{reason="crowded"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} turns clients away; its error log names the limit."

      - alert: KafkaUpstreamFailing
        # The last line leaves out a proxy that only refuses requests itself.
        expr: >-
          rate(nginx_kafka_request_errors_total{kind="proxy", error="CONNECTION_CLOSED"}[5m])
          / on (instance, kind, name, api) rate(nginx_kafka_requests_total[5m]) > 0.5
          and on (instance, kind, name) rate(nginx_kafka_connections_closed_total{reason="upstream"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Most {{ $labels.api }} requests through {{ $labels.instance }} to {{ $labels.name }} get no reply."

      - alert: KafkaGroupFallingBehind
        expr: nginx_kafka_group_lag_records > 10000 and deriv(nginx_kafka_group_lag_records[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} keeps falling behind on {{ $labels.topic }}."
