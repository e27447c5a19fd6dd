// Command queue works the queue that foreign_shares.rs describes, with franz-go.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.ShareGroup(os.Args[2]),
		kgo.ConsumeTopics(os.Args[3]),
	)
	check(err)
	defer client.Close()
	for finished := 0; finished < 30; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for _, record := range fetches.Records() {
			number, err := strconv.Atoi(string(record.Value))
			check(err)
			fmt.Println(number, record.DeliveryCount())
			switch {
			case number%3 == 1 && record.DeliveryCount() == 1:
				record.Ack(kgo.AckRelease)
				continue
			case number%3 == 2:
				record.Ack(kgo.AckReject)
			default:
				record.Ack(kgo.AckAccept)
			}
			finished++
		}
		check(client.FlushAcks(ctx))
	}
}
