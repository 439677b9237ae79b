// Works franz-go for clients.py, which describes the requests.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const patience = 60 * time.Second

type entry struct {
	Partition *int32       `json:"partition"`
	Offset    int64        `json:"offset"`
	Key       *string      `json:"key"`
	Value     *string      `json:"value"`
	Headers   [][2]*string `json:"headers"`
	Time      *int64       `json:"time"`
	Codec     string       `json:"codec"`
}

type request struct {
	Action    string
	Settings  map[string]string
	Topic     string
	Records   []entry
	Partition int32
	Offset    int64
	Count     int
}

type reply = map[string]any

var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}
var codecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(),
	kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func bytesOf(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func textOf(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	return new(string(bytes))
}

func failure(err error) reply {
	if known, ok := errors.AsType[*kerr.Error](err); ok {
		return reply{"error": known.Message, "detail": err.Error()}
	}
	return reply{"error": err.Error()}
}

func connect(settings map[string]string, options ...kgo.Opt) *kgo.Client {
	user, password := settings["sasl.username"], settings["sasl.password"]
	for name, value := range settings {
		switch name {
		case "bootstrap.servers":
			options = append(options, kgo.SeedBrokers(strings.Split(value, ",")...))
		case "compression.type":
			options = append(options, kgo.ProducerBatchCompression(codecs[slices.Index(codecNames, value)]))
		case "group.id":
			options = append(options, kgo.ConsumerGroup(value))
		case "transactional.id":
			options = append(options, kgo.TransactionalID(value))
		case "allow.auto.create.topics":
			options = append(options, kgo.AllowAutoTopicCreation())
		case "auto.offset.reset":
			if value == "none" {
				options = append(options, kgo.ConsumeResetOffset(kgo.NoResetOffset()))
			}
		case "ssl.ca.location":
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(must(os.ReadFile(value)))
			options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
		case "sasl.mechanism":
			options = append(options, map[string]kgo.Opt{
				"PLAIN":         kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()),
				"SCRAM-SHA-256": kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()),
				"SCRAM-SHA-512": kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()),
			}[value])
		case "sasl.username", "sasl.password", "security.protocol":
		default:
			log.Fatalf("there is no option for %s", name)
		}
	}
	return must(kgo.NewClient(options...))
}

func produce(ctx context.Context, r request) reply {
	var options []kgo.Opt
	if r.Records[0].Partition != nil {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	client := connect(r.Settings, options...)
	defer client.Close()
	if err := client.Ping(ctx); err != nil {
		return failure(err)
	}
	results := make([]reply, len(r.Records))
	var pending sync.WaitGroup
	for i, e := range r.Records {
		record := &kgo.Record{Topic: r.Topic, Key: bytesOf(e.Key), Value: bytesOf(e.Value)}
		if e.Partition != nil {
			record.Partition = *e.Partition
		}
		if e.Time != nil {
			record.Timestamp = time.UnixMilli(*e.Time)
		}
		for _, h := range e.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: *h[0], Value: bytesOf(h[1])})
		}
		pending.Add(1)
		client.Produce(ctx, record, func(sent *kgo.Record, err error) {
			defer pending.Done()
			results[i] = reply{"partition": sent.Partition, "offset": sent.Offset}
			if err != nil {
				results[i] = failure(err)
			}
		})
	}
	pending.Wait()
	return reply{"results": results}
}

func poll(client *kgo.Client) ([]entry, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	fetches := client.PollFetches(ctx)
	for _, failed := range fetches.Errors() {
		if !errors.Is(failed.Err, context.DeadlineExceeded) {
			return nil, failed.Err
		}
	}
	entries := []entry{}
	for _, record := range fetches.Records() {
		headers := [][2]*string{}
		for _, h := range record.Headers {
			headers = append(headers, [2]*string{&h.Key, textOf(h.Value)})
		}
		entries = append(entries, entry{&record.Partition, record.Offset, textOf(record.Key),
			textOf(record.Value), headers, new(record.Timestamp.UnixMilli()),
			codecNames[record.Attrs.CompressionType()]})
	}
	return entries, nil
}

func consume(ctx context.Context, r request) reply {
	from := map[string]map[int32]kgo.Offset{r.Topic: {r.Partition: kgo.NewOffset().At(r.Offset)}}
	client := connect(r.Settings, kgo.ConsumePartitions(from))
	defer client.Close()
	records := []entry{}
	for len(records) < r.Count && ctx.Err() == nil {
		more, err := poll(client)
		if err != nil {
			return failure(err)
		}
		records = append(records, more...)
	}
	return reply{"records": records}
}

type member struct {
	client   *kgo.Client
	lock     sync.Mutex
	assigned []int32
}

func (m *member) join(r request) {
	gain := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		m.lock.Lock()
		defer m.lock.Unlock()
		m.assigned = append(m.assigned, partitions[r.Topic]...)
	}
	lose := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		m.lock.Lock()
		defer m.lock.Unlock()
		m.assigned = slices.DeleteFunc(m.assigned, func(p int32) bool {
			return slices.Contains(partitions[r.Topic], p)
		})
	}
	m.client = connect(r.Settings, kgo.ConsumeTopics(r.Topic), kgo.OnPartitionsAssigned(gain),
		kgo.OnPartitionsRevoked(lose), kgo.OnPartitionsLost(lose))
}

func (m *member) poll(ctx context.Context) reply {
	records, err := poll(m.client)
	if len(records) > 0 {
		err = m.client.CommitUncommittedOffsets(ctx)
	}
	if err != nil {
		return failure(err)
	}
	m.lock.Lock()
	defer m.lock.Unlock()
	return reply{"records": records, "assigned": append([]int32{}, m.assigned...)}
}

func serve(r request, m *member) reply {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	switch r.Action {
	case "produce":
		return produce(ctx, r)
	case "consume":
		return consume(ctx, r)
	case "transact":
		client := connect(r.Settings)
		defer client.Close()
		if _, _, err := client.ProducerID(ctx); err != nil {
			return failure(err)
		}
	case "join":
		m.join(r)
	case "poll":
		return m.poll(ctx)
	case "leave":
		m.client.Close()
	default:
		log.Fatalf("there is no action %s", r.Action)
	}
	return reply{}
}

func main() {
	var m member
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var r request
		if err := input.Decode(&r); err != nil {
			log.Fatal(err)
		}
		must(os.Stdout.Write(append(must(json.Marshal(serve(r, &m))), '\n')))
	}
}
