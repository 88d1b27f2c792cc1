"""Every accepted difference between buslane and ElasticMQ 1.6.14, with its reason.

A row names odd calls and each server's outcome, or fields of an answer as "action or call: field".
A row that no longer applies fails the test.
"""

from dataclasses import dataclass, field


@dataclass
class Difference:
    reason: str
    buslane: str = ""
    elasticmq: str = ""
    cases: list[str] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)


DIFFERENCES = [
    # buslane departs from Amazon.
    Difference(
        "A queue is a topic, whose name may hold dots and have 128 characters.",
        buslane="ok",
        elasticmq="InvalidAttributeName",
        cases=["create with a dot in the name", "create with a name of 81 characters"],
    ),
    Difference(
        "buslane has no queue policies or KMS, and ignoring a protection would mislead.",
        buslane="InvalidAttributeValue",
        elasticmq="ok",
        cases=["create with a policy", "create with a KMS key"],
    ),
    Difference(
        "Permissions come from a token's scopes and prefix.",
        buslane="UnsupportedOperation",
        elasticmq="ok",
        cases=["add a permission"],
    ),
    Difference(
        "Attributes are stored as headers, which hold about 36 KiB.",
        buslane="InvalidParameterValue",
        elasticmq="ok",
        cases=["send 64 KiB of attributes"],
    ),
    # ElasticMQ accepts what Amazon's limits rule out.
    Difference(
        "Amazon documents each setting's range.",
        buslane="InvalidAttributeValue",
        elasticmq="ok",
        cases=[
            "create with a timeout of 43201",
            "create with a delay of 901",
            "create with a retention of 59",
            "create with a size limit of 1023",
            "set a timeout of 43201",
        ],
    ),
    Difference(
        "Amazon lists the names of queue attributes.",
        buslane="InvalidAttributeName",
        elasticmq="ok",
        cases=["create with an unknown attribute", "get an unknown attribute"],
    ),
    Difference(
        "Amazon limits timeouts, pages, tags and the names of message attributes.",
        buslane="InvalidParameterValue",
        elasticmq="ok",
        cases=[
            "receive with a timeout of 43201",
            "change to 43201",
            "list pages of 1001",
            "add 51 tags",
            "send a reserved attribute name",
            "send an attribute name with a space",
        ],
    ),
    Difference(
        "Amazon has this error for a batch without entries.",
        buslane="EmptyBatchRequest",
        elasticmq="ok",
        cases=["send an empty batch", "delete an empty batch"],
    ),
    Difference(
        "An entry's id holds only letters, digits, hyphens and underscores.",
        buslane="InvalidBatchEntryId",
        elasticmq="ok",
        cases=["send a batch with a dot in an id"],
    ),
    Difference(
        "Amazon lists this error for ListDeadLetterSourceQueues.",
        buslane="QueueDoesNotExist",
        elasticmq="ok",
        cases=["list the sources of a missing queue"],
    ),
    Difference(
        "At Amazon a FIFO queue's handle expires with its visibility timeout.",
        buslane="InvalidParameterValue",
        elasticmq="ok",
        cases=["FIFO: delete a released message"],
    ),
    # ElasticMQ refuses what Amazon accepts.
    Difference(
        "Amazon allows 1 MiB, not 256 KiB, and takes an empty policy as none.",
        buslane="ok",
        elasticmq="InvalidAttributeValue",
        cases=["send 1 MiB", "set an empty redrive policy"],
    ),
    Difference(
        "Amazon documents that a delete with an old handle succeeds.",
        buslane="ok",
        elasticmq="ReceiptHandleIsInvalid",
        cases=[
            "delete a superseded message",
            "delete a deleted message",
            "delete a purged message",
            "FIFO: delete a deleted message",
            "FIFO: delete a purged message",
        ],
    ),
    # Both refuse, with different errors.
    Difference(
        "Amazon keeps InvalidAttributeName for the names of queue attributes.",
        buslane="InvalidParameterValue",
        elasticmq="InvalidAttributeName",
        cases=[
            "create with a space in the name",
            "create with a name of 200 characters",
            "create FIFO without the suffix",
            "create the suffix without FIFO",
        ],
    ),
    Difference(
        "Amazon keeps InvalidAttributeValue for queue attributes other than the redrive policy.",
        buslane="InvalidParameterValue",
        elasticmq="InvalidAttributeValue",
        cases=[
            "set a redrive policy that is not JSON",
            "send more than 1 MiB",
            "send 11 attributes",
            "send an empty attribute",
            "send a word for a number",
            "receive 0 messages",
            "receive 11 messages",
            "receive with a wait of 21",
        ],
    ),
    Difference(
        "Amazon has this error for a queue attribute's value.",
        buslane="InvalidAttributeValue",
        elasticmq="InvalidParameterValue",
        cases=["create with a word for a timeout"],
    ),
    Difference(
        "The policy is at fault, and the queue that it is set on exists.",
        buslane="InvalidParameterValue",
        elasticmq="QueueDoesNotExist",
        cases=["set a redrive policy to a missing queue"],
    ),
    Difference(
        "The body is required.",
        buslane="MissingParameter",
        elasticmq="500 (500)",
        cases=["send no body"],
    ),
    Difference(
        "An empty body counts as none.",
        buslane="MissingParameter",
        elasticmq="InvalidAttributeValue",
        cases=["send an empty body"],
    ),
    Difference(
        "Amazon has this error for characters outside XML's.",
        buslane="InvalidMessageContents",
        elasticmq="InvalidAttributeValue",
        cases=["send a NUL"],
    ),
    Difference(
        "The same, for one entry of a batch.",
        buslane="entry: InvalidMessageContents",
        elasticmq="entry: InvalidAttributeValue",
        cases=["send a batch with a NUL"],
    ),
    Difference(
        "Amazon has this error for a batch that is too large in all.",
        buslane="BatchRequestTooLong",
        elasticmq="InvalidAttributeValue",
        cases=["send a batch of more than 1 MiB"],
    ),
    Difference(
        "buslane gives this error the status 404. SDKs go by its name.",
        buslane="ReceiptHandleIsInvalid (404)",
        elasticmq="ReceiptHandleIsInvalid",
        cases=["delete with a forged handle", "change with a forged handle"],
    ),
    Difference(
        "The handle is genuine, and its delivery is over.",
        buslane="MessageNotInflight",
        elasticmq="ReceiptHandleIsInvalid",
        cases=[
            "change a superseded message",
            "change a purged message",
        ],
    ),
    Difference(
        "The handle is genuine, and has expired on a FIFO queue or its message is gone.",
        buslane="InvalidParameterValue",
        elasticmq="ReceiptHandleIsInvalid",
        cases=["FIFO: delete a superseded message", "change a deleted message"],
    ),
    Difference(
        "Amazon lists this error, and not QueueDoesNotExist, for move tasks.",
        buslane="ResourceNotFoundException (404)",
        elasticmq="QueueDoesNotExist",
        cases=["move from a missing queue", "list the moves of a missing queue"],
    ),
    Difference(
        "Amazon's service model gives this error the status 404.",
        buslane="ResourceNotFoundException (404)",
        elasticmq="ResourceNotFoundException",
        cases=["cancel an unknown move"],
    ),
    # Both succeed, with different answers.
    Difference(
        "Amazon leaves these out when they are empty.",
        fields=[
            "list no queues: QueueUrls",
            "list no tags: Tags",
            "receive nothing: Messages",
            "get no attributes: Attributes",
        ],
    ),
    Difference(
        "Amazon requires Failed in these answers, and ElasticMQ leaves it out when it is empty.",
        fields=["delete_message_batch: Failed", "change_message_visibility_batch: Failed"],
    ),
    Difference(
        "ElasticMQ does not report these settings.",
        fields=[
            "get_queue_attributes: MaximumMessageSize",
            "get_queue_attributes: MessageRetentionPeriod",
            "get_queue_attributes: SqsManagedSseEnabled",
            "get_queue_attributes: DeduplicationScope",
            "get_queue_attributes: FifoThroughputLimit",
        ],
    ),
    Difference(
        "ElasticMQ leaves out these fields of Amazon's answers.",
        fields=[
            "send_message_batch: SequenceNumber",
            "carry a trace header: MD5OfMessageSystemAttributes",
        ],
    ),
    Difference(
        "ElasticMQ ignores MaxResults.",
        fields=["list a page: QueueUrls", "list a page: NextToken"],
    ),
    Difference(
        "ElasticMQ does not match attribute names by `prefix.*`.",
        fields=[
            "ask for attributes by prefix: MessageAttributes",
            "ask for attributes by prefix: MD5OfMessageAttributes",
        ],
    ),
    Difference(
        "buslane gives the account, and ElasticMQ an IP address. Amazon gives the IAM identity.",
        fields=["receive_message: SenderId"],
    ),
]
