// A gymwire client from generated stubs alone. It sends and receives tensors as bytes, which are
// little-endian, as this program takes its CPU to be.
// Usage: build/client [ADDRESS]
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "gymwire/v1/service.grpc.pb.h"

namespace gw = gymwire::v1;

constexpr int kSlots = 3;

// The server answered with an error. The stream goes on.
struct Refusal : std::runtime_error {
  explicit Refusal(const gw::Error& error) : runtime_error(error.message()), reason(error.reason()) {}
  gw::Reason reason;
};

// One stream, with one request under way at a time. It does not reconnect, so it numbers nothing.
class Connection {
 public:
  Connection(const std::string& address, const char* token) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    if (token) context_.AddMetadata("authorization", std::string("Bearer ") + token);
    stub_ = gw::GymwireService::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
    stream_ = stub_->Stream(&context_);
  }

  gw::StreamResponse Send(const gw::StreamRequest& request) {
    gw::StreamResponse reply;
    if (!stream_->Write(request) || !stream_->Read(&reply)) {
      throw std::runtime_error("the stream ended: " + stream_->Finish().error_message());
    }
    for (const auto& warning : reply.warnings()) std::cerr << warning << '\n';
    if (reply.has_error()) throw Refusal(reply.error());
    return reply;
  }

  std::string CreatePool(const gw::EnvironmentSpec& spec, int slots) {
    gw::StreamRequest request;
    *request.mutable_create_pool()->mutable_spec() = spec;
    request.mutable_create_pool()->set_num_slots(slots);
    return Send(request).create_pool().pool().id();
  }

  gw::Results Reset(const std::string& pool, uint64_t seed) {
    gw::StreamRequest request;
    request.mutable_reset()->set_pool_id(pool);
    request.mutable_reset()->set_seed(seed);
    return Send(request).reset().results();
  }

  // A pool of single agents takes a batch of actions.
  gw::Results Step(const std::string& pool, const gw::Value& actions) {
    gw::StreamRequest request;
    request.mutable_step()->set_pool_id(pool);
    *request.mutable_step()->mutable_actions() = actions;
    return Send(request).step().results();
  }

  // A turn-based game takes the action of the agent in turn.
  gw::Results Move(const std::string& pool, const gw::Value& action) {
    gw::StreamRequest request;
    request.mutable_step()->set_pool_id(pool);
    *request.mutable_step()->add_slot_actions()->mutable_action() = action;
    return Send(request).step().results();
  }

  std::string TakeSnapshot(const std::string& pool) {
    gw::StreamRequest request;
    request.mutable_take_snapshot()->set_pool_id(pool);
    return Send(request).take_snapshot().snapshot_id();
  }

  gw::Results Restore(const std::string& pool, const std::string& snapshot) {
    gw::StreamRequest request;
    request.mutable_restore()->set_pool_id(pool);
    request.mutable_restore()->add_sources()->set_snapshot_id(snapshot);
    return Send(request).restore().results();
  }

  void ClosePool(const std::string& pool, const std::vector<std::string>& snapshots = {}) {
    gw::StreamRequest request;
    request.mutable_release()->Add(snapshots.begin(), snapshots.end());
    request.mutable_close_pool()->set_pool_id(pool);
    Send(request);
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<gw::GymwireService::Stub> stub_;
  std::unique_ptr<grpc::ClientReaderWriter<gw::StreamRequest, gw::StreamResponse>> stream_;
};

gw::Value Integers(const std::vector<int64_t>& numbers) {
  gw::Value value;
  value.mutable_tensor()->set_dtype(gw::DTYPE_INT64);
  value.mutable_tensor()->add_shape(numbers.size());
  value.mutable_tensor()->set_data(numbers.data(), numbers.size() * sizeof(int64_t));
  return value;
}

template <typename T>
std::vector<T> Elements(const gw::Tensor& tensor, gw::Dtype dtype) {
  if (tensor.dtype() != dtype) throw std::runtime_error("unexpected " + gw::Dtype_Name(tensor.dtype()));
  std::vector<T> elements(tensor.data().size() / sizeof(T));
  std::memcpy(elements.data(), tensor.data().data(), elements.size() * sizeof(T));
  return elements;
}

template <typename T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& elements) {
  for (T element : elements) out << ' ' << static_cast<double>(element);
  return out;
}

// Row-major [slot][position, velocity, angle, angular velocity].
std::vector<float> Observations(const gw::Results& results) {
  return Elements<float>(results.batches(0).columns().observations().tensor(), gw::DTYPE_FLOAT32);
}

// Pushes each cart the way its pole leans. A slot whose episode ends resets in its next step.
gw::Results Balance(Connection& connection, const std::string& pool, gw::Results results, int steps) {
  for (int step = 0; step < steps; ++step) {
    const std::vector<float> observations = Observations(results);
    std::vector<int64_t> pushes;
    for (int slot = 0; slot < kSlots; ++slot) pushes.push_back(observations[slot * 4 + 2] > 0);
    results = connection.Step(pool, Integers(pushes));
    const gw::Columns& columns = results.batches(0).columns();
    std::cout << "step" << Observations(results) << Elements<double>(columns.rewards(), gw::DTYPE_FLOAT64)
              << Elements<uint8_t>(columns.terminated(), gw::DTYPE_BOOL) << '\n';
  }
  return results;
}

void CartPole(Connection& connection) {
  gw::EnvironmentSpec spec;
  spec.set_id("CartPole-v1");
  const std::string pool = connection.CreatePool(spec, kSlots);
  gw::Results results = Balance(connection, pool, connection.Reset(pool, 7), 30);

  // The twenty steps after the restore repeat the twenty after the snapshot.
  const std::string snapshot = connection.TakeSnapshot(pool);
  Balance(connection, pool, results, 20);
  results = connection.Restore(pool, snapshot);

  // CartPole has no action 5. The refusal moves no slot, and the stream goes on.
  try {
    connection.Step(pool, Integers({0, 5, 0}));
  } catch (const Refusal& refusal) {
    if (refusal.reason != gw::REASON_INVALID_REQUEST) throw;
    std::cout << "refused " << refusal.what() << '\n';
  }
  Balance(connection, pool, results, 20);
  connection.ClosePool(pool, {snapshot});
}

// Two agents take turns: the speaker names the token that it sees, and the listener repeats it.
void Signaling(Connection& connection) {
  gw::EnvironmentSpec spec;
  spec.set_id("gymwire/SignalingTurns-v0");
  spec.set_kind(gw::KIND_TURN_BASED);
  (*spec.mutable_arguments())["vocab"].set_int_value(5);
  const std::string pool = connection.CreatePool(spec, 1);
  for (uint64_t seed = 0; seed < 3; ++seed) {
    gw::Game game = connection.Reset(pool, seed).slots(0).game();
    while (game.live_size() > 0) {
      const std::string name = game.turn().text();
      const auto agent = std::find_if(game.agents().begin(), game.agents().end(),
                                      [&](const auto& entry) { return entry.agent().text() == name; });
      const gw::Timestep& timestep = agent->timestep();
      const auto seen = Elements<float>(timestep.observation().tensor(), gw::DTYPE_FLOAT32);
      std::cout << name << seen << ' ' << agent->cumulative_reward() << '\n';
      const int64_t token = name == "speaker" ? std::find(seen.begin(), seen.end(), 1) - seen.begin()
                                              : static_cast<int64_t>(seen[0]);
      // An agent that has finished takes one last turn, with no action.
      const bool finished = timestep.terminated() || timestep.truncated();
      game = connection.Move(pool, finished ? gw::Value() : Integers({token})).slots(0).game();
    }
  }
  connection.ClosePool(pool);
}

int main(int argc, char** argv) {
  std::cout.precision(17);
  try {
    Connection connection(argc > 1 ? argv[1] : "127.0.0.1:50051", std::getenv("GYMWIRE_TOKEN"));
    CartPole(connection);
    Signaling(connection);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
