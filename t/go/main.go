// Writes values and reads as many in a group, with the Go client that the first argument names.
// t/e2e/rig/consumers.py describes the other arguments.
package main

import (
	"log"
	"os"
)

type job struct {
	address, topic, group, protocol string
	values                          []string
}

var clients = map[string]func(job){
	"sarama":   withSarama,
	"franz-go": withFranzGo,
	"kafka-go": withKafkaGo,
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	args := os.Args
	clients[args[1]](job{args[2], args[3], args[4], args[5], args[6:]})
}
