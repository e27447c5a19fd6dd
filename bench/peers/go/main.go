// The worker for franz-go, as bench/job describes. With the argument "kfake" it runs that broker instead.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"log"
	"math/rand"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const keyBytes, transactionRecords, recordsPerTick = 16, 1000, 50

var (
	ctx        = context.Background()
	data       []byte
	valueBytes int
	keyless    = os.Getenv("BENCH_KEYLESS") == "true"
	headers    []kgo.RecordHeader
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(name string) int { return must(strconv.Atoi(os.Getenv("BENCH_" + name))) }

func record(index int) *kgo.Record {
	size := keyBytes + valueBytes
	at := index % (len(data) / size) * size
	made := &kgo.Record{Value: data[at+keyBytes : at+size], Headers: headers}
	if !keyless {
		made.Key = data[at : at+keyBytes]
	}
	return made
}

func delivered(_ *kgo.Record, err error) { check(err) }

// start begins the timed part, and gives the test of whether it goes on.
func start() func(records int) bool {
	fmt.Println("start")
	ends, most := time.Now().Add(time.Duration(number("MILLIS"))*time.Millisecond), number("MAX_RECORDS")
	return func(records int) bool { return records < most && time.Now().Before(ends) }
}

func options(topic string, produces bool) []kgo.Opt {
	all := []kgo.Opt{kgo.SeedBrokers(os.Getenv("BENCH_BROKERS"))}
	if ca := os.Getenv("BENCH_CA"); ca != "" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(ca)))
		all = append(all, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	if os.Getenv("BENCH_WORK") == "share" {
		if os.Getenv("BENCH_TUNED") == "true" {
			all = append(all, kgo.ShareMaxRecords(10_000))
		}
		return append(all, kgo.ShareGroup(topic), kgo.ConsumeTopics(topic))
	}
	if !produces {
		return append(all, kgo.ConsumerGroup(fmt.Sprintf("%x", rand.Uint64())), kgo.ConsumeTopics(topic))
	}
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	all = append(all, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codecs[os.Getenv("BENCH_CODEC")]))
	if os.Getenv("BENCH_TUNED") == "true" {
		all = append(all, kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(64<<20))
	}
	if linger := number("LINGER_MS"); linger >= 0 {
		all = append(all, kgo.ProducerLinger(time.Duration(linger)*time.Millisecond))
	}
	return all
}

func produce(client *kgo.Client, inTransactions bool) {
	count, size := 0, max(100_000/valueBytes, 1)
	if inTransactions {
		size = transactionRecords
	}
	chunk := func() {
		if inTransactions {
			check(client.BeginTransaction())
		}
		for index := range size {
			client.Produce(ctx, record(count+index), delivered)
		}
		if inTransactions {
			check(client.Flush(ctx))
			check(client.EndTransaction(ctx, kgo.TryCommit))
		}
	}
	chunk()
	check(client.Flush(ctx))
	for goesOn := start(); goesOn(count); count += size {
		chunk()
	}
	check(client.Flush(ctx))
	fmt.Println("done", count, 0)
}

func send(client *kgo.Client) {
	check(client.ProduceSync(ctx, record(0)).FirstErr())
	var tasks sync.WaitGroup
	var count atomic.Int64
	goesOn := start()
	for task := range number("TASKS") {
		tasks.Go(func() {
			for index := task * 400; goesOn(0); index++ {
				check(client.ProduceSync(ctx, record(index)).FirstErr())
				count.Add(1)
			}
		})
	}
	tasks.Wait()
	fmt.Println("done", count.Load(), 0)
}

func poll(client *kgo.Client) kgo.Fetches {
	fetches := client.PollFetches(ctx)
	check(fetches.Err())
	return fetches
}

// In a share group, each poll accepts the records of the one before.
func consume(client *kgo.Client, shares bool) {
	count := poll(client).NumRecords()
	for goesOn := start(); goesOn(count); {
		poll(client).EachRecord(func(record *kgo.Record) {
			if len(record.Value) != valueBytes || record.Value[valueBytes-1] != '}' {
				log.Fatal("a record came back damaged")
			}
			count++
		})
	}
	if shares {
		client.MarkAcks(kgo.AckAccept)
		check(client.FlushAcks(ctx))
	}
	fmt.Println("done", count, 0)
}

func latency(producer, consumer *kgo.Client) {
	defer consumer.Close()
	check(producer.ProduceSync(ctx, record(0)).FirstErr())
	poll(consumer)
	origin, ticks := time.Now(), number("MILLIS")
	start()
	go func() {
		for tick := range ticks {
			time.Sleep(time.Until(origin.Add(time.Duration(tick) * time.Millisecond)))
			for index := range recordsPerTick {
				next := record(tick*recordsPerTick + index)
				next.Value = slices.Clone(next.Value)
				binary.BigEndian.PutUint64(next.Value, uint64(time.Since(origin).Microseconds()))
				producer.Produce(ctx, next, delivered)
			}
		}
	}()
	var ages []int64
	for len(ages) < ticks*recordsPerTick {
		poll(consumer).EachRecord(func(record *kgo.Record) {
			ages = append(ages, time.Since(origin).Microseconds()-int64(binary.BigEndian.Uint64(record.Value)))
		})
	}
	check(producer.Flush(ctx))
	slices.Sort(ages)
	fmt.Println("done", len(ages), ages[len(ages)*99/100])
}

func main() {
	if len(os.Args) > 1 {
		fmt.Println(must(kfake.NewCluster(kfake.NumBrokers(1))).ListenAddrs()[0])
		select {}
	}
	data, valueBytes = must(os.ReadFile(os.Getenv("BENCH_DATA"))), number("VALUE_BYTES")
	if os.Getenv("BENCH_HEADERS") == "true" {
		headers = []kgo.RecordHeader{
			{Key: "traceparent", Value: []byte("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")},
			{Key: "type", Value: []byte("order")},
			{Key: "version", Value: []byte("2")},
		}
	}
	for work, lines := os.Getenv("BENCH_WORK"), bufio.NewScanner(os.Stdin); lines.Scan(); {
		topic := lines.Text()
		chosen := options(topic, work != "consume")
		if work == "transact" {
			chosen = append(chosen, kgo.TransactionalID(topic))
		}
		client := must(kgo.NewClient(chosen...))
		switch work {
		case "produce", "transact":
			produce(client, work == "transact")
		case "send":
			send(client)
		case "consume", "share":
			consume(client, work == "share")
		case "latency":
			latency(client, must(kgo.NewClient(options(topic, false)...)))
		default:
			log.Fatal("franz-go is not given this work")
		}
		client.Close()
		fmt.Println("closed")
	}
}
