// A gymwire client from generated stubs alone. It sends and receives tensors as plain numbers.
// Usage: node build/main.js [ADDRESS]
import { Connection, type Pool, Refusal } from "./connection.js";
import { Kind, type Results } from "./stubs/gymwire/v1/environments.js";
import { Reason } from "./stubs/gymwire/v1/errors.js";
import { Dtype } from "./stubs/gymwire/v1/values.js";

const SLOTS = 3;

function integers(numbers: number[]) {
  return { tensor: { dtype: Dtype.DTYPE_INT64, shape: [numbers.length], numbers } };
}

/** Row-major [slot][position, velocity, angle, angular velocity]. */
function observationsOf(results?: Results): number[] {
  return results!.batches[0].columns!.observations!.tensor!.numbers;
}

/** Pushes each cart the way its pole leans. A slot whose episode ends resets in its next step. */
async function balance(pool: Pool, observations: number[], steps: number): Promise<number[]> {
  for (let step = 0; step < steps; step++) {
    const pushes = Array.from({ length: SLOTS }, (_, slot) => (observations[slot * 4 + 2] > 0 ? 1 : 0));
    const reply = await pool.send((header) => ({ step: { ...header, actions: integers(pushes) } }));
    const { rewards, terminated } = reply.step!.results!.batches[0].columns!;
    observations = observationsOf(reply.step!.results);
    console.log("step", ...observations, ...rewards!.numbers, ...terminated!.numbers);
  }
  return observations;
}

async function cartPole(connection: Connection): Promise<void> {
  const pool = await connection.createPool({
    spec: { id: "CartPole-v1" },
    numSlots: SLOTS,
    encoding: { plainNumbers: true },
  });
  const { reset } = await pool.send((header) => ({ reset: { ...header, seed: 7n } }));
  const observations = await balance(pool, observationsOf(reset!.results), 30);

  // The twenty steps after the restore repeat the twenty after the snapshot.
  const { takeSnapshot } = await pool.send((header) => ({ takeSnapshot: header }));
  const { snapshotId } = takeSnapshot!;
  await balance(pool, observations, 20);
  const { restore } = await pool.send((header) => ({ restore: { ...header, sources: [{ snapshotId }] } }));

  // CartPole has no action 5. The refusal moves no slot, and the stream goes on.
  try {
    await pool.send((header) => ({ step: { ...header, actions: integers([0, 5, 0]) } }));
  } catch (error) {
    if (!(error instanceof Refusal && error.failure.reason === Reason.REASON_INVALID_REQUEST)) throw error;
    console.log("refused", error.failure.message);
  }
  await balance(pool, observationsOf(restore!.results), 20);

  await connection.send({ deleteSnapshots: { snapshotIds: [snapshotId] } });
  await pool.close();
}

/** Two agents take turns: the speaker names the token that it sees, and the listener repeats it. */
async function signaling(connection: Connection): Promise<void> {
  const pool = await connection.createPool({
    spec: { id: "gymwire/SignalingTurns-v0", kind: Kind.KIND_TURN_BASED, arguments: { vocab: { intValue: 5n } } },
    encoding: { plainNumbers: true },
  });
  for (let seed = 0n; seed < 3n; seed++) {
    const { reset } = await pool.send((header) => ({ reset: { ...header, seed } }));
    let game = reset!.results!.slots[0].game!;
    while (game.live.length) {
      const name = game.turn!.text;
      const { timestep, cumulativeReward } = game.agents.find(({ agent }) => agent!.text === name)!;
      const seen = timestep!.observation!.tensor!.numbers;
      console.log(name, ...seen, cumulativeReward);
      // An agent that has finished takes one last turn, with no action.
      const finished = timestep!.terminated || timestep!.truncated;
      const action = finished ? undefined : integers([name === "speaker" ? seen.indexOf(1) : seen[0]]);
      const { step } = await pool.send((header) => ({ step: { ...header, slotActions: [{ action }] } }));
      game = step!.results!.slots[0].game!;
    }
  }
  await pool.close();
}

const connection = new Connection(process.argv[2] ?? "127.0.0.1:50051", process.env.GYMWIRE_TOKEN);
try {
  await cartPole(connection);
  await signaling(connection);
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
} finally {
  connection.close();
}
