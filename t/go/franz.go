package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

func withFranzGo(j job) {
	ctx := context.Background()
	producer := must(kgo.NewClient(kgo.SeedBrokers(j.address), kgo.DefaultProduceTopic(j.topic)))
	for _, value := range j.values {
		check(producer.ProduceSync(ctx, kgo.KeyStringRecord(value, value)).FirstErr())
	}
	producer.Close()

	balancer := kgo.CooperativeStickyBalancer()
	if j.protocol == "eager" {
		balancer = kgo.RangeBalancer()
	}
	consumer := must(kgo.NewClient(
		kgo.SeedBrokers(j.address),
		kgo.ConsumerGroup(j.group),
		kgo.ConsumeTopics(j.topic),
		kgo.Balancers(balancer),
	))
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
