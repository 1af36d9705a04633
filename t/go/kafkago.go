package main

import (
	"context"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
)

func withKafkaGo(j job) {
	ctx := context.Background()
	writer := &kafka.Writer{
		Addr:         kafka.TCP(j.address),
		Topic:        j.topic,
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: time.Millisecond,
	}
	for _, value := range j.values {
		check(writer.WriteMessages(ctx, kafka.Message{Key: []byte(value), Value: []byte(value)}))
	}
	check(writer.Close())

	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{j.address},
		GroupID: j.group,
		Topic:   j.topic,
		MaxWait: 500 * time.Millisecond,
	})
	for range j.values {
		fmt.Println(string(must(reader.ReadMessage(ctx)).Value))
	}
	check(reader.Close())
}
