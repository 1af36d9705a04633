"""The test rig: real nginx and real Apache Kafka behind one interface, and a raw wire client.

broker      what every broker offers            nginx, kafka   the two implementations
wire        a connection: frames and requests   schema         the codec, from Kafka's jars
api         one-call requests for set-up        records        batches and message sets
errors      Kafka's error codes                 compression    the codecs and their framings
expect      whole-reply assertions              cases          pytest parameters
replies     the usual shapes of replies         host           paths, ports, waits
clients     kcat, the Python clients and Java
groups      raw members of groups, and offsets
transactions  raw transactional producers
consumers   real clients as members of groups
secured     brokers with logins and ACLs        sasl           a raw SASL client
access      ACLs, users and quotas, by API      authority      client certificates
bearer      sound OAUTHBEARER tokens            strangers      connections that never log in
"""
