// Command benchmark produces records to the server that scripts/kafka-peers.sh started, and fetches them.
// It prints the median rate of each in records a second.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"
)

func main() {
	topics := flag.Int("topics", 1, "topics to spread the records over, of one partition each")
	records := flag.Int("records", 1_000_000, "records in a run")
	limit := flag.Duration("limit", 6*time.Second, "a run sends no more records after this")
	warmups := flag.Int("warmups", 2, "untimed runs")
	runs := flag.Int("runs", 3, "timed runs")
	flag.Parse()
	log.SetFlags(0)

	var produced, fetched []float64
	for i := range *warmups + *runs {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		produce, fetch, err := measure(ctx, *topics, *records, *limit)
		cancel()
		if err != nil {
			log.Fatal(err)
		}
		log.Printf("produced %.0f/s, fetched %.0f/s, timed: %v", produce, fetch, i >= *warmups)
		if i >= *warmups {
			produced, fetched = append(produced, produce), append(fetched, fetch)
		}
	}
	fmt.Printf("%.0f %.0f\n", median(produced), median(fetched))
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
