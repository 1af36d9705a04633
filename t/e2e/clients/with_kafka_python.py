"""Writes and reads records with whichever kafka-python comes first on the path."""

import importlib
import itertools
import os

import kafka
import lines


def settings_for(address, certificate):
    tls = {"security_protocol": "SSL", "ssl_cafile": certificate} if certificate else {}
    return {"bootstrap_servers": address} | tls | sasl_settings(certificate)


def sasl_settings(certificate):
    if not (login := lines.login()):
        return {}
    mechanism, name, secret = login
    protocol = "SASL_SSL" if certificate else "SASL_PLAINTEXT"
    settings = {"security_protocol": protocol, "sasl_mechanism": mechanism}
    if mechanism == "OAUTHBEARER":
        return settings | {"sasl_oauth_token_provider": token_provider(secret)}
    return settings | {"sasl_plain_username": name, "sasl_plain_password": secret}


def token_provider(token):
    old = kafka.__version__.startswith("2.0.")
    module = importlib.import_module("kafka.oauth" if old else "kafka.net.sasl.oauth")

    class Provider(module.AbstractTokenProvider):
        def token(self):
            return token

    return Provider()


def write(settings, topic, partition, codec, records):
    producer = kafka.KafkaProducer(compression_type=None if codec == "none" else codec, **settings)
    sent = [
        producer.send(topic, value=value, key=key, headers=headers, partition=partition)
        for key, value, headers in records
    ]
    for each in sent:
        each.get(timeout=30)
    producer.close()


def read(settings, topic, partitions, count):
    consumer = kafka.KafkaConsumer(auto_offset_reset="earliest", **settings)
    consumer.assign([kafka.TopicPartition(topic, i) for i in range(partitions)])
    for m in itertools.islice(consumer, count):
        yield m.partition, m.offset, m.timestamp, m.key, m.value, m.headers
    consumer.close()


if __name__ == "__main__":
    assert kafka.__version__.startswith(os.environ["KAFKA_PYTHON_VERSION"]), kafka.__file__
    lines.main(settings_for, write, read)
