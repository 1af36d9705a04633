package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/IBM/sarama"
)

type printer struct {
	left atomic.Int64
	done context.CancelFunc
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
	for message := range c.Messages() {
		fmt.Println(string(message.Value))
		s.MarkMessage(message, "")
		if p.left.Add(-1) == 0 {
			p.done()
		}
	}
	return nil
}

func withSarama(j job) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest

	producer := must(sarama.NewSyncProducer([]string{j.address}, config))
	for _, value := range j.values {
		text := sarama.StringEncoder(value)
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: j.topic, Key: text, Value: text})
		check(err)
	}
	check(producer.Close())

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	handler := &printer{done: cancel}
	handler.left.Store(int64(len(j.values)))
	consumer := must(sarama.NewConsumerGroup([]string{j.address}, j.group, config))
	for ctx.Err() == nil {
		check(consumer.Consume(ctx, []string{j.topic}, handler))
	}
	check(consumer.Close())
}
