package differential

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"time"
)

// No timer may fire during a run, so every duration that starts one is at least this long.
const hour = int64(time.Hour)

const (
	longAgo  = "2001-01-01T00:00:00Z"
	farAhead = "2200-01-01T00:00:00Z"
)

// A generator is a function of its seed alone. It never sees a reply, so what it remembers is
// only a guess at the servers' state, good enough to make most operations valid.
type generator struct {
	*rand.Rand
	stream    object
	consumers map[string]object
	filtered  map[string]bool
	followUp  []operation
	published int
	revisions int
}

type choice struct {
	weight int
	make   func() operation
}

func generate(seed uint64, length int) []operation {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), consumers: map[string]object{}, filtered: map[string]bool{}}
	trace := []operation{g.createStream(), g.createConsumer()}
	choices := []choice{
		{30, g.publish}, {16, g.pull}, {16, g.ack}, {1, g.abandon},
		{8, g.createConsumer}, {3, g.updateConsumer}, {3, g.manageConsumer}, {1, g.invalidConsumer},
		{3, g.updateStream}, {3, g.inspect}, {2, g.invalidStream}, {1, g.otherStream},
		{2, g.purge}, {3, g.deleteMessage}, {3, g.getMessage}, {4, g.directGet}, {2, g.watchStream},
	}
	if seed%4 == 0 {
		trace = append(trace, g.createBucket())
		choices = append(choices, choice{90, g.writeKey}, choice{40, g.readKey}, choice{15, g.watchKeys})
	}
	for len(trace) < length {
		trace, g.followUp = append(trace, g.followUp...), nil
		if g.chance(0.4) {
			trace = append(trace, api(mainStream, "STREAM.DELETE."+mainStream, nil), g.createStream())
			continue
		}
		trace = append(trace, g.choose(choices))
	}
	return trace[:length]
}

func (g *generator) choose(choices []choice) operation {
	total := 0
	for _, option := range choices {
		total += option.weight
	}
	index := 0
	for roll := g.IntN(total); roll >= choices[index].weight; index++ {
		roll -= choices[index].weight
	}
	return choices[index].make()
}

func (g *generator) chance(percent float64) bool { return g.Float64()*100 < percent }

func pick[T any](g *generator, options ...T) T { return options[g.IntN(len(options))] }

// maybe sets a field to one of the options, some of the time.
func (g *generator) maybe(percent float64, into object, field string, options ...any) {
	if g.chance(percent) {
		into[field] = pick(g, options...)
	}
}

func api(stream, subject string, body object) operation {
	return operation{Kind: request, Stream: stream, Subject: "$JS.API." + subject, JSON: body}
}

func (g *generator) subject() string { return "@.a." + pick(g, "x", "x", "y", "z.1", "z.2") }

func (g *generator) filter() string {
	return "@.a." + pick(g, "x", "y", "z.1", "z.*", "*", ">", "z.>", "none")
}

// sequence leans towards recent messages, and sometimes passes the end.
func (g *generator) sequence() int { return max(1, g.published+2-g.IntN(pick(g, 5, 12, 40))) }

func (g *generator) streamLimits(config object) {
	g.maybe(20, config, "max_msgs", 0, -1, 3, 8, 20)
	g.maybe(12, config, "max_bytes", -1, 300, 1000)
	g.maybe(20, config, "max_msgs_per_subject", 0, 1, 2, 5)
	g.maybe(8, config, "max_msg_size", -1, 40, 90)
	g.maybe(20, config, "discard", "old", "new", "new")
	g.maybe(8, config, "max_age", 0, hour, 2*hour)
	g.maybe(8, config, "description", "", "Grüße \"quoted\"")
	g.maybe(8, config, "metadata", object{"owner": "a"}, object{"owner": "b", "tier": "1"})
	g.maybe(4, config, "deny_delete", true, false)
	g.maybe(3, config, "deny_purge", true, false)
	g.maybe(25, config, "allow_msg_ttl", true)
	delete(config, "discard_new_per_subject")
	if perSubject, _ := config["max_msgs_per_subject"].(int); perSubject > 0 && config["discard"] == "new" {
		g.maybe(50, config, "discard_new_per_subject", true)
	}
}

func (g *generator) createStream() operation {
	config := object{
		"name":             mainStream,
		"subjects":         pick(g, []string{"@.a.>"}, []string{"@.a.*", "@.a.z.*"}),
		"duplicate_window": hour,
	}
	g.maybe(60, config, "retention", "limits", "interest", "workqueue")
	// A cluster keeps the name of a consumer that a work queue refused. Every list of the stream's
	// consumers then waits four seconds for it.
	if onCluster && config["retention"] == "workqueue" {
		delete(config, "retention")
	}
	g.maybe(50, config, "storage", "file", "memory")
	g.maybe(80, config, "allow_direct", true)
	g.maybe(8, config, "max_consumers", 1, 2)
	g.maybe(8, config, "compression", "none", "s2")
	g.streamLimits(config)
	if config["deny_purge"] != true {
		g.maybe(50, config, "allow_rollup_hdrs", true)
	}
	g.stream, g.published = config, 0
	clear(g.consumers)
	clear(g.filtered)
	return api(mainStream, "STREAM.CREATE."+mainStream, config)
}

func (g *generator) updateStream() operation {
	config := maps.Clone(g.stream)
	switch roll := g.IntN(100); {
	case roll < 10:
		return api(mainStream, "STREAM.CREATE."+mainStream, config)
	case roll < 15:
		config["description"] = "another"
		return api(mainStream, "STREAM.CREATE."+mainStream, config)
	case roll < 22:
		// Not to "interest": nats-server applies that some time later, and to some consumers never.
		config["retention"] = pick(g, "limits", "workqueue")
		if g.stream["retention"] == "interest" && config["retention"] == "limits" {
			g.stream = config
		}
	case roll < 26:
		config["storage"] = pick(g, "file", "memory")
	case roll < 28:
		config["sealed"] = true
	case roll < 36:
		config["subjects"] = pick(g, []string{"@.a.*", "@.less"}, []string{"@.a.>", "@.more"})
	case roll < 42:
		config["allow_direct"] = config["allow_direct"] != true
	default:
		g.streamLimits(config)
		g.stream = config
	}
	return api(mainStream, "STREAM.UPDATE."+mainStream, config)
}

// otherStream exercises defaults, overlap and listing beside the main stream.
func (g *generator) otherStream() operation {
	config := object{"name": otherStream}
	g.maybe(70, config, "subjects", []string{"@.b.>"}, []string{"@.*.x"}, []string{})
	g.maybe(30, config, "max_age", int64(time.Minute), hour)
	g.maybe(15, config, "subject_delete_marker_ttl", hour)
	g.maybe(15, config, "no_ack", false)
	if g.chance(25) {
		return api(otherStream, "STREAM.DELETE."+otherStream, nil)
	}
	return api(otherStream, pick(g, "STREAM.CREATE.", "STREAM.CREATE.", "STREAM.UPDATE.")+otherStream, config)
}

// invalidStream has one fault, since servers may report several in any order.
func (g *generator) invalidStream() operation {
	config := object{"name": "C@", "subjects": []string{"@.c"}}
	maps.Copy(config, pick(g, []object{
		{"name": "D@"},
		{"subjects": []string{"@.c", "@.c"}},
		{"subjects": []string{"@.c.*", "@.c.x"}},
		{"subjects": []string{"@..c"}},
		{"subjects": []string{"@.>.c"}},
		{"subjects": []string{"@ c"}},
		{"subjects": []string{"$JS.API.@"}},
		{"subjects": "@.c"},
		{"retention": "forever"},
		{"storage": "tape"},
		{"discard": "middle"},
		{"compression": "zip"},
		{"num_replicas": 3},
		{"num_replicas": 9},
		{"num_replicas": -1},
		{"max_age": 1000},
		{"max_age": -1},
		{"max_age": hour, "duplicate_window": 2 * hour},
		{"duplicate_window": -1},
		{"duplicate_window": 1000},
		{"max_msgs": "many"},
		{"sealed": true},
		{"deny_purge": true, "allow_rollup_hdrs": true},
		{"discard_new_per_subject": true, "max_msgs_per_subject": 1},
		{"discard_new_per_subject": true, "discard": "new"},
		{"subject_delete_marker_ttl": 1000},
		{"description": strings.Repeat("d", 4097)},
		{"no_such_field": 1},
	}...))
	// Three replicas are no fault on a cluster.
	if onCluster && config["num_replicas"] == 3 {
		config["num_replicas"] = 6
	}
	step := api("C@", "STREAM.CREATE.C@", config)
	if g.chance(15) {
		verb := pick(g, "STREAM.CREATE.", "STREAM.UPDATE.", "STREAM.INFO.", "STREAM.PURGE.", "STREAM.MSG.GET.", "STREAM.MSG.DELETE.")
		step = api(mainStream, verb+mainStream, nil)
		step.Text = pick(g, "{", "[]", `{"seq":}`)
	}
	return step
}

func (g *generator) inspect() operation {
	switch g.IntN(6) {
	case 0:
		return api(mainStream, "STREAM.INFO."+mainStream, object{"subjects_filter": g.filter(), "offset": g.IntN(2)})
	case 1:
		return api(mainStream, "STREAM.NAMES", object{"subject": pick(g, "@.>", "@.a.x", "@.*.y", "@.none"), "offset": pick(g, 0, 0, 1)})
	case 2:
		return api(mainStream, "STREAM.LIST", object{"subject": pick(g, "@.>", "@.b.x")})
	case 3:
		return api(mainStream, "CONSUMER.NAMES."+mainStream, object{"offset": pick(g, 0, 0, 1, 5)})
	case 4:
		verb := pick(g, "STREAM.INFO", "STREAM.DELETE", "STREAM.PURGE", "CONSUMER.NAMES", "CONSUMER.LIST")
		return api(mainStream, verb+".missing@", nil)
	}
	return api(mainStream, "STREAM.INFO."+mainStream, nil)
}

func (g *generator) publish() operation {
	step := operation{Kind: request, Stream: mainStream, Subject: g.subject()}
	step.Text = fmt.Sprint("m", g.published, strings.Repeat("-", pick(g, 0, 0, 0, 10, 60)))
	if g.chance(5) {
		step.Text = ""
	}
	for g.chance(28) && len(step.Headers) < 2 {
		header := pick(g,
			fmt.Sprint("Nats-Msg-Id: id", g.IntN(6)),
			fmt.Sprint("Nats-Msg-Id: id", g.IntN(6)),
			fmt.Sprint("nats-msg-id: id", g.IntN(2)),
			fmt.Sprint("Nats-Expected-Last-Msg-Id: id", g.IntN(6)),
			fmt.Sprint("Nats-Expected-Last-Sequence: ", max(0, g.published-g.IntN(3))),
			fmt.Sprint("Nats-Expected-Last-Subject-Sequence: ", pick(g, 0, g.sequence())),
			fmt.Sprint("Nats-Expected-Last-Subject-Sequence: ", g.sequence(), "\r\nNats-Expected-Last-Subject-Sequence-Subject: ", g.filter()),
			"Nats-Expected-Stream: "+pick(g, mainStream, otherStream),
			"Nats-Rollup: "+pick(g, "sub", "sub", "sub", "all", "some"),
			"Nats-TTL: "+pick(g, "1h", "3600", "1h30m", "never", "soon", "10ms", "0"),
			"Colour: red\r\nColour: blue",
		)
		step.Headers = append(step.Headers, strings.Split(header, "\r\n")...)
	}
	if len(step.Headers) == 0 || g.chance(50) {
		g.published++
	}
	return step
}

func (g *generator) purge() operation {
	body := object{}
	g.maybe(55, body, "filter", g.filter())
	g.maybe(35, body, "keep", 1, 2, 5)
	if body["keep"] == nil || g.chance(10) {
		g.maybe(50, body, "seq", g.sequence())
	}
	return api(mainStream, "STREAM.PURGE."+mainStream, body)
}

func (g *generator) deleteMessage() operation {
	return api(mainStream, "STREAM.MSG.DELETE."+mainStream, object{"seq": g.sequence(), "no_erase": g.chance(70)})
}

func (g *generator) lookup() object {
	if g.chance(8) {
		return pick(g, object{}, object{"seq": 1, "last_by_subj": "@.a.x"}, object{"last_by_subj": "@.a.x", "next_by_subj": "@.a.x"})
	}
	return pick(g,
		object{"seq": g.sequence()},
		object{"seq": g.sequence()},
		object{"last_by_subj": g.filter()},
		object{"next_by_subj": g.filter()},
		object{"next_by_subj": g.filter(), "seq": g.sequence()},
		object{"start_time": pick(g, longAgo, farAhead)},
	)
}

func (g *generator) getMessage() operation {
	return api(mainStream, "STREAM.MSG.GET."+mainStream, g.lookup())
}

func (g *generator) directGet() operation {
	step := api(mainStream, "DIRECT.GET."+mainStream, g.lookup())
	switch g.IntN(10) {
	case 0:
		step.Subject, step.JSON = step.Subject+"."+g.subject(), nil
	case 1:
		step.JSON, step.Text = nil, pick(g, "", "{")
	case 2, 3:
		step.Kind, step.JSON = scan, object{"batch": 1 + g.IntN(5), "seq": g.sequence()}
		g.maybe(60, step.JSON, "next_by_subj", g.filter())
		g.maybe(20, step.JSON, "max_bytes", 30, 100)
	case 4, 5:
		step.Kind, step.JSON = scan, object{"multi_last": pick(g, []string{g.filter()}, []string{"@.a.x", "@.a.z.*"})}
		g.maybe(30, step.JSON, "up_to_seq", g.sequence())
		g.maybe(30, step.JSON, "batch", 1, 2)
	}
	return step
}

func (g *generator) createBucket() operation {
	return api(bucketStream, "STREAM.CREATE."+bucketStream, object{
		"name": bucketStream, "subjects": []string{"$KV.@.>"}, "discard": "new",
		"max_msgs_per_subject": pick(g, 1, 1, 3, 64), "max_bytes": pick(g, -1, -1, 600),
		"storage": pick(g, "file", "memory"), "allow_rollup_hdrs": true, "deny_delete": true, "allow_direct": true,
	})
}

func (g *generator) key() string { return "$KV.@." + pick(g, "k", "l", "dir.m", "dir.n") }

func (g *generator) writeKey() operation {
	step := operation{Kind: request, Stream: bucketStream, Subject: g.key()}
	expect := fmt.Sprint("Nats-Expected-Last-Subject-Sequence: ", max(0, g.revisions-g.IntN(4)))
	switch g.IntN(12) {
	case 0:
		step.Headers = []string{"KV-Operation: DEL"}
	case 1:
		step.Headers = []string{"KV-Operation: PURGE", "Nats-Rollup: sub"}
	case 2:
		step.Headers, step.Text = []string{"Nats-Expected-Last-Subject-Sequence: 0"}, "created"
		return step
	case 3, 4:
		step.Headers, step.Text = []string{expect}, "updated"
		return step
	case 5:
		return api(bucketStream, "STREAM.PURGE."+bucketStream, object{"filter": g.key(), "keep": g.IntN(2)})
	default:
		step.Text = fmt.Sprint("v", g.revisions, strings.Repeat("-", pick(g, 0, 0, 80)))
	}
	g.revisions++
	return step
}

func (g *generator) readKey() operation {
	if g.chance(30) {
		return api(bucketStream, "DIRECT.GET."+bucketStream, object{"seq": 1 + g.IntN(g.revisions+1)})
	}
	return api(bucketStream, "DIRECT.GET."+bucketStream+"."+g.key(), nil)
}
