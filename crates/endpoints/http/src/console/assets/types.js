// The answers of the tenant API, as far as the console reads them. Only the type checker loads this.

/**
 * @typedef {object} Topic
 * @property {string} name
 * @property {number} messages
 * @property {number} delayed
 * @property {number} bytes
 * @property {string} [lastOffset]
 * @property {Group[]} groups
 * @property {number} retentionMs
 * @property {number} [maxBytes]
 * @property {number} dedupWindowMs
 * @property {string} storage
 * @property {boolean} ordered
 * @property {number} partitions
 * @property {{ name: string, backlog: number }[]} [kafkaGroups]
 * @property {boolean} [takesDeadLetters]
 * @property {Binding} [binding]
 */

/** @typedef {{ headers: Record<string, string[]> }} Filter */

/**
 * @typedef {object} Group
 * @property {string} name
 * @property {number} backlog
 * @property {number} inFlight
 * @property {number} [failing]
 * @property {number} [deliveries]
 * @property {number} oldestAgeMs
 * @property {string} [oldestOffset]
 * @property {number} leaseMs
 * @property {number} maxDeliveries
 * @property {string} deadLetterTopic
 * @property {Filter} [filter]
 */

/**
 * @typedef {object} Binding
 * @property {string} backend
 * @property {string} direction
 * @property {string} [name]
 * @property {string} [outsideName]
 * @property {string} state
 * @property {"backlog" | "maxBytes" | "quota"} [pausedBy]
 * @property {string} [lastError]
 * @property {string} [warning]
 */

/**
 * @typedef {object} QueueMessage
 * @property {string} messageId
 * @property {string} topic
 * @property {string} payload Its JSON text, as `parseKeepingPayloads` leaves it.
 * @property {Record<string, string>} headers
 * @property {string} [partitionKey]
 * @property {string} offset
 * @property {string} publishedAt
 * @property {string} [encoding]
 * @property {string} [deliverAt]
 * @property {DeadLetter} [deadLetter]
 */

/** @typedef {{ deliveryCount?: number, lastError?: string, nextAttemptAt?: string }} Attempts */

/** @typedef {QueueMessage & { groups: Record<string, Attempts & { state: string }> }} MessageInfo */

/** @typedef {{ messages: (QueueMessage & Attempts)[], next?: string }} FailingPage */

/** @typedef {{ reason: string, topic: string, consumerGroup: string, count: number }} Reason */

/** @typedef {{ total: number, reasons: Reason[], partial: boolean }} DeadLetterSummary */

/** @typedef {QueueMessage & { deliveryToken: string, deliveryCount: number, leaseExpiresAt: string }} Delivery */

/** @typedef {{ reason: string, topic: string, consumerGroup: string, deliveryCount: number, at: string, lastError?: string }} DeadLetter */

/**
 * @typedef {object} Trigger
 * @property {string} name
 * @property {string} topic
 * @property {string} consumerGroup
 * @property {{ kind: string, url: string, workflowId?: string, headerNames?: string[] }} target
 * @property {Filter} [filter]
 * @property {number} successes
 * @property {number} failures
 * @property {number} concurrency
 * @property {number} timeoutMs
 * @property {number} backoffMs
 * @property {string} settle
 * @property {boolean} paused
 * @property {string} state
 * @property {string} [lastError]
 * @property {string} [lastErrorAt]
 */

/** @typedef {{ at: string, messageId: string, status?: number, error?: string, durationMs: number }} Call */

/**
 * @typedef {object} Schedule
 * @property {string} name
 * @property {string} cron
 * @property {string} timezone
 * @property {string} topic
 * @property {string} payload Its JSON text, where `parseKeepingPayloads` has read it.
 * @property {string} [encoding]
 * @property {Record<string, string>} headers
 * @property {string} [partitionKey]
 * @property {boolean} paused
 * @property {string} [nextRunAt]
 * @property {string} [lastRunAt]
 * @property {string} [lastError]
 */

/**
 * @typedef {object} Stream
 * @property {string} name
 * @property {{ subjects: string[], retention: string, storage: string, max_age: string, max_msgs: number, max_bytes: number }} config
 * @property {{ messages: number, bytes: number, first_seq: number, last_seq: number, last_ts: string, consumer_count: number, num_subjects: number }} state
 */

/**
 * @typedef {object} Consumer
 * @property {string} name
 * @property {{ filter_subject?: string, deliver_policy: string }} config
 * @property {{ consumer_seq: number, stream_seq: number }} delivered
 * @property {number} num_pending
 * @property {number} num_ack_pending
 * @property {number} num_redelivered
 * @property {number} num_waiting
 */

/** @typedef {{ subject: string, data: string, headers?: Record<string, string[]>, sequence: number, timestamp: string }} StreamMessage */

/** @typedef {{ key: string, value: string, revision: number, created: string, operation: string }} Entry */

/** @typedef {{ bucket: string, history: number, ttl: number, values: number, bytes: number }} Bucket */

/** @typedef {{ usage: Record<string, number>, limits: Record<string, number | null> }} Usage */

/** @typedef {"read" | "publish" | "consume" | "admin"} Scope */

/** @typedef {{ org: string, scopes: Scope[], prefix?: string, expiresAt: string }} Access */

/**
 * @typedef {object} Credential
 * @property {string} id
 * @property {string} [token]
 * @property {string} [accessKeyId]
 * @property {string} [secretAccessKey]
 * @property {string[]} [warnings]
 * @property {Scope[]} scopes
 * @property {string} [prefix]
 * @property {string} expiresAt
 */

/**
 * @typedef {object} Endpoints
 * @property {{ port: number, tls: boolean, tlsFirst: boolean }} [nats]
 * @property {boolean} natsWebsocket
 * @property {{ host?: string, port: number, tls: boolean }} [kafka]
 */

export {};
