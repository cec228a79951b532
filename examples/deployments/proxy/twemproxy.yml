# Each of two twemproxy. They must agree on everything but `listen`.
cache:
  listen: ${HOST}:${PORT}
  redis: true
  hash: murmur
  distribution: ketama
  hash_tag: "{}"

  # Ejection sends a shard's deletes elsewhere, and its old values come back with it.
  auto_eject_hosts: false

  # With none, a frozen shard holds every request for ever.
  timeout: 400

  # Keys go by the names, so they stay where they are when an address changes.
  servers:
    - ${HOST}:27001:1 shard-1
    - ${HOST}:27002:1 shard-2
