// One stream to a gymwire server, which survives cut connections. See "Retries" in docs/protocol.md.
import { randomUUID } from "node:crypto";
import * as grpc from "@grpc/grpc-js";
import { type Error as Failure, Reason } from "./stubs/gymwire/v1/errors.js";
import {
  type CreatePoolRequest,
  type DeepPartial,
  GymwireServiceClient,
  type Order,
  StreamRequest,
  type StreamResponse,
} from "./stubs/gymwire/v1/service.js";

type Request = DeepPartial<StreamRequest>;
type Waiter = { request: StreamRequest; resolve(reply: StreamResponse): void; reject(error: Error): void };

const MAX_RECONNECTS = 8;
// How grpc-js reports a lost connection. Any other status, such as a bad token, would only come again.
const BROKEN = [grpc.status.UNAVAILABLE, grpc.status.CANCELLED, grpc.status.INTERNAL];

/** The server answered with an error. The stream goes on. */
export class Refusal extends Error {
  constructor(readonly failure: Failure) {
    super(`${Reason[failure.reason]}: ${failure.message}`);
  }
}

export class Connection {
  private readonly stub: GymwireServiceClient;
  private readonly metadata = new grpc.Metadata();
  private readonly unanswered = new Map<bigint, Waiter>();
  private stream?: grpc.ClientDuplexStream<StreamRequest, StreamResponse>;
  private lastId = 0n;
  private reconnects = 0;

  constructor(address: string, token?: string) {
    this.stub = new GymwireServiceClient(address, grpc.credentials.createInsecure(), {
      "grpc.max_receive_message_length": -1,
      "grpc.enable_http_proxy": 0,
      "grpc.initial_reconnect_backoff_ms": 100,
      // Without pings, a connection that goes silent is never seen to be broken.
      "grpc.keepalive_time_ms": 10_000,
    });
    if (token) this.metadata.set("authorization", `Bearer ${token}`);
  }

  send(fields: Request): Promise<StreamResponse> {
    const request = StreamRequest.fromPartial({ ...fields, id: ++this.lastId });
    return new Promise((resolve, reject) => {
      this.unanswered.set(request.id, { request, resolve, reject });
      if (this.stream) this.stream.write(request);
      else this.open();
    });
  }

  /** The key makes a repeat of this request find the first one's pool. */
  async createPool(fields: DeepPartial<CreatePoolRequest>): Promise<Pool> {
    const reply = await this.send({ createPool: { ...fields, key: randomUUID() } });
    return new Pool(this, reply.createPool!.pool!.id);
  }

  close(): void {
    this.stream?.end();
    this.stub.close();
  }

  /** Opens a stream and sends what is unanswered: unchanged, and in its first order. */
  private open(): void {
    if (this.stream || !this.unanswered.size) return;
    const stream = (this.stream = this.stub.stream(this.metadata));
    stream.on("data", (reply: StreamResponse) => this.receive(reply));
    stream.on("error", (error: grpc.ServiceError) => this.recover(error));
    for (const { request } of this.unanswered.values()) stream.write(request);
  }

  private receive(reply: StreamResponse): void {
    const waiter = this.unanswered.get(reply.id);
    this.unanswered.delete(reply.id);
    this.reconnects = 0;
    for (const warning of reply.warnings) console.warn(warning);
    if (reply.error) waiter?.reject(new Refusal(reply.error));
    else waiter?.resolve(reply);
  }

  private recover(error: grpc.ServiceError): void {
    this.stream = undefined;
    if (BROKEN.includes(error.code) && this.reconnects < MAX_RECONNECTS) {
      setTimeout(() => this.open(), 20 * 2 ** this.reconnects++);
      return;
    }
    for (const { reject } of this.unanswered.values()) reject(error);
    this.unanswered.clear();
    this.reconnects = 0;
  }
}

/** Numbers a pool's requests, so that the server runs each once however often it is sent. */
export class Pool {
  private readonly unanswered = new Set<bigint>();
  private lastSequence = 0n;

  constructor(
    private readonly connection: Connection,
    readonly id: string,
  ) {}

  async send(build: (header: { poolId: string; order: Order }) => Request): Promise<StreamResponse> {
    const sequence = ++this.lastSequence;
    const [oldest] = this.unanswered.add(sequence);
    const order = { epoch: 0n, sequence, acknowledged: oldest - 1n, received: 0n, awaited: [] };
    try {
      return await this.connection.send(build({ poolId: this.id, order }));
    } finally {
      this.unanswered.delete(sequence);
    }
  }

  async close(): Promise<void> {
    await this.connection.send({ closePool: { poolId: this.id } });
  }
}
