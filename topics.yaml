# Every topic that Anabranch uses. A topic's name is `<prefix>.<key>`; `data` and `retry` are
# templates, made once per channel and per receiver. `config` is passed to Kafka as it stands.

# The most replicas a topic gets; a cluster with fewer brokers gives one replica per broker.
replication: 3

topics:
  data:
    partitions: 4
    config:
      # As long as finished jobs are kept, since their request data is read back from here.
      retention.ms: 2592000000
      # The broker's clock, so that a message can be found by its job's time whoever produced it.
      message.timestamp.type: LogAppendTime
      max.message.bytes: 1048588
  retry:
    # No count of its own: it has its channel's, so that one worker gets both halves of a key.
    config:
      retention.ms: 2592000000
      max.message.bytes: 8388608
  events:
    partitions: 4
    config:
      retention.ms: 604800000
      # A failure's report carries a copy of its message.
      max.message.bytes: 8388608
  status:
    partitions: 4
    config:
      retention.ms: 604800000
  triggers:
    partitions: 1
    config:
      retention.ms: 604800000
  rejected:
    partitions: 1
    config:
      retention.ms: 2592000000
      max.message.bytes: 8388608
