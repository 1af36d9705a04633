"""The test rig: real nginx and real Apache Kafka behind one interface, and a raw wire client.

Each module opens with what it is for. By subject:

brokers       broker (the interface), nginx, kafka, secured, daemon, plugins, examples
clusters      nodes, clustered and islands (ours); cluster and site (Kafka's)
the proxy     gateway, proxied, guarded, upstream, tap
the protocol  wire, schema, binary, records, compression, errors, sasl
requests      api, groups, transactions, access, strangers
assertions    expect, replies, cases
real clients  clients, consumers, tools, applications, connect
load          load, workload, pipeline, traffic
looking on    observe, status, trace, memory
surroundings  host, disk, namespaces, dns, service, website, authority, tokens, bearer
"""
