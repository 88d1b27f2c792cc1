package harness

import "github.com/twmb/franz-go/pkg/kmsg"

// Versions are the oldest and the newest that buslane serves of each request.
var Versions = map[kmsg.Key][2]int16{
	kmsg.ApiVersions: {0, 4}, kmsg.SASLHandshake: {0, 1}, kmsg.SASLAuthenticate: {0, 2},
	kmsg.Metadata: {0, 12}, kmsg.Produce: {3, 9}, kmsg.Fetch: {4, 12}, kmsg.ListOffsets: {1, 6},
	kmsg.InitProducerID: {0, 4}, kmsg.FindCoordinator: {0, 4}, kmsg.JoinGroup: {0, 9},
	kmsg.SyncGroup: {0, 5}, kmsg.Heartbeat: {0, 4}, kmsg.LeaveGroup: {0, 5},
	kmsg.OffsetCommit: {2, 8}, kmsg.OffsetFetch: {1, 8}, kmsg.DescribeGroups: {0, 5},
	kmsg.ListGroups: {0, 5}, kmsg.DeleteGroups: {0, 2}, kmsg.OffsetDelete: {0, 0},
	kmsg.CreateTopics: {2, 7}, kmsg.DeleteTopics: {1, 5}, kmsg.CreatePartitions: {0, 3},
	kmsg.DescribeConfigs: {1, 4}, kmsg.AlterConfigs: {0, 2}, kmsg.IncrementalAlterConfigs: {0, 1},
}

// Advertised returns the ranges that an answer lists.
func Advertised(response *kmsg.ApiVersionsResponse) map[kmsg.Key][2]int16 {
	ranges := map[kmsg.Key][2]int16{}
	for _, key := range response.ApiKeys {
		ranges[kmsg.Key(key.ApiKey)] = [2]int16{key.MinVersion, key.MaxVersion}
	}
	return ranges
}
