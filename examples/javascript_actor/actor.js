// A rock-paper-scissors actor that needs only the .proto files.  Usage: node actor.js [PORT]
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const protos = loader.loadSync(["trialyard/v1/service.proto", "rps.proto"], {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  keepCase: true,
  longs: Number,
  defaults: true,
  oneofs: true,
});
const Observation = protos["rps.Observation"];
const PlayerAction = protos["rps.PlayerAction"];

// Naming the types lets the orchestrator refuse a game that this actor cannot play.
const player = { name: "player", observation_type: "rps.Observation", action_type: "rps.PlayerAction" };
const hello = { actors: [{ name: "counter", spec: { actor_classes: [player] } }] };

// Plays what beats the opponent's most frequent move.
function act(seat, observation) {
  if (observation.them?._last_move) seat.seen[observation.them.last_move] += 1;
  const most = Math.max(...seat.seen);
  const favourite = most === 0 ? seat.seed % 3 : seat.seen.indexOf(most);
  return { move: (favourite + 1) % 3 };
}

// One stream carries every trial. A slot is one seat in one trial.
function run(stream) {
  const seats = new Map();
  stream.write({ frames: [{ hello }] });
  stream.on("data", (batch) => {
    const frames = [];
    for (const { slot, kind, join, turn } of batch.frames) {
      if (kind === "join") seats.set(slot, { seed: join.seed, seen: [0, 0, 0] });
      if (kind === "ending") seats.delete(slot);
      if (kind !== "turn" || !turn.act) continue;
      try {
        const action = act(seats.get(slot), Observation.deserialize(turn.observation));
        frames.push({ slot, action: { tick: turn.tick, payload: PlayerAction.serialize(action) } });
      } catch (error) {
        frames.push({ slot, failure: { detail: String(error) } });
      }
    }
    if (frames.length > 0) stream.write({ frames });
  });
  stream.on("end", () => stream.end());
}

const server = new grpc.Server();
server.addService(protos["trialyard.v1.Service"], { Run: run });
server.bindAsync(`127.0.0.1:${process.argv[2] ?? 9003}`, grpc.ServerCredentials.createInsecure(), (error, port) => {
  if (error) throw error;
  console.log(`Serving grpc://127.0.0.1:${port}/counter`);
});
