import { Kv } from "./kv.js";
import { Mq } from "./mq.js";
import { Org } from "./org.js";
import { Pubsub } from "./pubsub.js";
import { Queue } from "./queue/queue.js";
import { type ClientOptions, Transport } from "./transport.js";

/** A client for the org that its token names. It holds nothing that needs closing. */
export class Buslane {
  readonly pubsub: Pubsub;
  readonly mq: Mq;
  readonly kv: Kv;
  readonly queue: Queue;
  readonly org: Org;

  constructor(options: ClientOptions = {}) {
    const transport = new Transport(options);
    this.pubsub = new Pubsub(transport);
    this.mq = new Mq(transport);
    this.kv = new Kv(transport);
    this.queue = new Queue(transport);
    this.org = new Org(transport);
  }
}
