package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// With a login in the environment, it dials with TLS and trusts what SSL_CERT_FILE names.
func franzOptions(j job, options ...kgo.Opt) []kgo.Opt {
	name, secret := os.Getenv("LOGIN_NAME"), os.Getenv("LOGIN_PASSWORD")
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: name, Pass: secret}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: name, Pass: secret}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: name, Pass: secret}.AsSha512Mechanism(),
		"OAUTHBEARER":   oauth.Auth{Token: secret}.AsMechanism(),
	}
	if mechanism, found := mechanisms[os.Getenv("LOGIN_MECHANISM")]; found {
		options = append(options, kgo.SASL(mechanism), kgo.DialTLSConfig(&tls.Config{}))
	}
	return append(options, kgo.SeedBrokers(j.address))
}

func withFranzGo(j job) {
	ctx := context.Background()
	producer := must(kgo.NewClient(franzOptions(j, kgo.DefaultProduceTopic(j.topic))...))
	for _, value := range j.values {
		check(producer.ProduceSync(ctx, kgo.KeyStringRecord(value, value)).FirstErr())
	}
	producer.Close()

	balancer := kgo.CooperativeStickyBalancer()
	if j.protocol == "eager" {
		balancer = kgo.RangeBalancer()
	}
	consumer := must(kgo.NewClient(franzOptions(j,
		kgo.ConsumerGroup(j.group),
		kgo.ConsumeTopics(j.topic),
		kgo.Balancers(balancer),
	)...))
	for read := 0; read < len(j.values); {
		fetches := consumer.PollFetches(ctx)
		check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Println(string(record.Value))
			read++
		}
	}
	check(consumer.CommitUncommittedOffsets(ctx))
	consumer.Close()
}
