package scenarios

// A difference is a way in which the tenant port departs from nats-server on purpose, and its
// value is the reason. A scenario that meets one states both outcomes.
type difference string

const (
	subjectRule          difference = "as on HTTP, a subject is printable ASCII, and * and > are only ever whole tokens"
	roomForMappedHeaders difference = "max_payload is 256 bytes less, since headers that name a stream or subject grow on the bus"
	oneRefusalText       difference = "a bad subject is a Permissions Violation, the only -ERR that every client survives"
	sealedReplies        difference = "a responder sees an inbox sealed, and may answer it but not make it the reply subject of another request"
	sealedFlowControl    difference = "a flow-control subject ends in a seal, whose text changes with the time"
	noAdvisories         difference = "$JS.EVENT is refused, since it tells of every org"
	quotasAsLimits       difference = "the account's limits are the org's quotas, with streams and buckets added up"
	noCallCount          difference = "api.total is zero, since the broker counts the calls of every org"
	reservedHeaders      difference = "the port itself refuses a header that is not on its list"
)

func applies(difference) bool { return onTenantPort }

func differs[T any](reason difference, usual, tenantPort T) T {
	if applies(reason) {
		return tenantPort
	}
	return usual
}
