export { Buslane } from "./client.js";
export {
  ApiError,
  BadRequestError,
  BuslaneError,
  ConflictError,
  ConnectionError,
  ForbiddenError,
  LeaseExpiredError,
  LimitError,
  NotFoundError,
  RevisionMismatchError,
  TooLargeError,
  UnauthenticatedError,
  UnavailableError,
  WaitTimeoutError,
} from "./errors.js";
export { QueueBusError } from "./openwop/errors.js";
export { groupName } from "./openwop/group-name.js";
export { createQueueBus } from "./openwop/queue-bus.js";
export { payloadBytes } from "./queue/payload.js";

export type { Problem } from "./errors.js";
export type * from "./kv.js";
export type * from "./mq.js";
export type { ProtocolVersion } from "./openwop/errors.js";
export type * from "./openwop/types.js";
export type * from "./org.js";
export type * from "./pubsub.js";
export type * from "./queue/failure-types.js";
export type { Lease } from "./queue/lease.js";
export type { Queue } from "./queue/queue.js";
export type * from "./queue/schedule-types.js";
export type { SubscribeOptions, Subscription } from "./queue/subscription.js";
export type * from "./queue/types.js";
export type { Handler, Worker, WorkOptions } from "./queue/worker.js";
export type { TraceContext } from "./trace.js";
export type { CallOptions, ClientOptions, Page } from "./transport.js";
