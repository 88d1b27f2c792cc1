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
 * @property {Binding} [binding]
 */

/**
 * @typedef {object} Group
 * @property {string} name
 * @property {number} backlog
 * @property {number} inFlight
 * @property {number} [deliveries]
 * @property {number} oldestAgeMs
 * @property {string} [oldestOffset]
 * @property {number} leaseMs
 * @property {number} maxDeliveries
 * @property {string} deadLetterTopic
 */

/**
 * @typedef {object} Binding
 * @property {string} backend
 * @property {string} direction
 * @property {string} [name]
 * @property {string} state
 * @property {string} [lastError]
 * @property {string} [warning]
 */

/**
 * @typedef {object} QueueMessage
 * @property {string} messageId
 * @property {string} payload Its JSON text, as `parseKeepingPayloads` leaves it.
 * @property {Record<string, string>} headers
 * @property {string} [partitionKey]
 * @property {string} offset
 * @property {string} publishedAt
 * @property {string} [encoding]
 * @property {DeadLetter} [deadLetter]
 */

/** @typedef {QueueMessage & { deliveryToken: string, deliveryCount: number, leaseExpiresAt: string }} Delivery */

/** @typedef {{ reason: string, topic: string, consumerGroup: string, deliveryCount: number, at: string }} DeadLetter */

/**
 * @typedef {object} Trigger
 * @property {string} name
 * @property {string} topic
 * @property {string} consumerGroup
 * @property {{ kind: string, url: string, workflowId?: string }} target
 * @property {number} concurrency
 * @property {number} timeoutMs
 * @property {number} backoffMs
 * @property {string} settle
 * @property {boolean} paused
 * @property {string} state
 * @property {string} [lastError]
 * @property {string} [lastErrorAt]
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

export {};
