// A gymwire client from generated stubs alone. Its steps and resets go straight to the workers, and
// over gRPC where that fails. It sends and receives tensors as bytes, which are little-endian, as this
// program takes its CPU to be.
// Usage: build/client [ADDRESS]
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "direct.h"
#include "gymwire/v1/service.grpc.pb.h"

namespace gw = gymwire::v1;

constexpr int kSlots = 3;

// The server answered with an error. The connection goes on.
struct Refusal : std::runtime_error {
  explicit Refusal(const gw::Error& error) : runtime_error(error.message()), reason(error.reason()) {}
  gw::Reason reason;
};

// One gRPC stream, with one request under way at a time. It does not reconnect.
class Connection {
 public:
  Connection(const std::string& address, const char* token) : address_(address) {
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
    return reply;
  }

  // The address without its port, and without the brackets of IPv6.
  std::string Host() const {
    const std::string host = address_.substr(0, address_.rfind(':'));
    return host[0] == '[' ? host.substr(1, host.size() - 2) : host;
  }

 private:
  const std::string address_;
  grpc::ClientContext context_;
  std::unique_ptr<gw::GymwireService::Stub> stub_;
  std::unique_ptr<grpc::ClientReaderWriter<gw::StreamRequest, gw::StreamResponse>> stream_;
};

gw::StreamResponse Checked(gw::StreamResponse reply) {
  for (const auto& warning : reply.warnings()) std::cerr << warning << '\n';
  if (reply.has_error()) throw Refusal(reply.error());
  return reply;
}

// A pool, with a direct connection to each of its shards for as long as all of them work.
class Pool {
 public:
  Pool(Connection& connection, const gw::CreatePoolRequest& wanted) : connection_(connection) {
    gw::StreamRequest request;
    *request.mutable_create_pool() = wanted;
    pool_ = Checked(connection_.Send(request)).create_pool().pool();
    // The port is 0 if the server has none, or listens on a Unix socket.
    if (pool_.direct().port() == 0) return;
    for (int shard = 0; shard < pool_.shard_sizes_size(); ++shard) {
      shards_.push_back(DirectSocket::Open(connection_.Host(), pool_.direct(), shard));
      if (!shards_.back()) {
        LeaveDirectPath("cannot reach the direct port");
        return;
      }
    }
  }

  gw::Results Reset(uint64_t seed) {
    gw::StreamRequest request;
    Number(request.mutable_reset())->set_seed(seed);
    return Send(request, /*may_go_direct=*/true).reset().results();
  }

  // A pool of single agents takes a batch of actions. Each shard checks all of it and steps its own rows,
  // so all shards step or none, unless the last reply said that only the front can see to that.
  gw::Results Step(const gw::Value& actions) {
    gw::StreamRequest request;
    *Number(request.mutable_step())->mutable_actions() = actions;
    request.mutable_step()->set_packed_results(true);
    return Send(request, /*may_go_direct=*/shards_.size() == 1 || !needs_check_).step().results();
  }

  // A turn-based game takes the action of the agent in turn.
  gw::Results Move(const gw::Value& action) {
    gw::StreamRequest request;
    *Number(request.mutable_step())->add_slot_actions()->mutable_action() = action;
    return Send(request, /*may_go_direct=*/shards_.size() == 1).step().results();
  }

  std::string TakeSnapshot() {
    gw::StreamRequest request;
    Number(request.mutable_take_snapshot());
    return Send(request, /*may_go_direct=*/false).take_snapshot().snapshot_id();
  }

  gw::Results Restore(const std::string& snapshot) {
    gw::StreamRequest request;
    Number(request.mutable_restore())->add_sources()->set_snapshot_id(snapshot);
    return Send(request, /*may_go_direct=*/false).restore().results();
  }

  void Close(const std::vector<std::string>& snapshots = {}) {
    shards_.clear();
    gw::StreamRequest request;
    request.mutable_release()->Add(snapshots.begin(), snapshots.end());
    request.mutable_close_pool()->set_pool_id(pool_.id());
    Checked(connection_.Send(request));
  }

 private:
  // Both paths share one count, by which a shard knows a request that it has already run.
  template <typename Request>
  Request* Number(Request* request) {
    request->set_pool_id(pool_.id());
    request->mutable_order()->set_acknowledged(sequence_);
    request->mutable_order()->set_sequence(++sequence_);
    return request;
  }

  gw::StreamResponse Send(gw::StreamRequest& request, bool may_go_direct) {
    request.set_id(sequence_);
    std::optional<gw::StreamResponse> reply;
    if (may_go_direct && !shards_.empty()) {
      reply = SendDirectly(request);
      if (!reply) LeaveDirectPath("a direct connection ended");
    }
    // After a fault this is a repeat, with the same number. Shards that have run it only give their reply.
    if (!reply) reply = connection_.Send(request);
    needs_check_ = reply->needs_check() || reply->has_error();
    return Checked(std::move(*reply));
  }

  // Writes to all shards before it reads from any, so that they work at the same time.
  std::optional<gw::StreamResponse> SendDirectly(const gw::StreamRequest& request) {
    for (const auto& shard : shards_) {
      if (!shard->Write(request)) return std::nullopt;
    }
    gw::StreamResponse joined;
    for (const auto& shard : shards_) {
      gw::StreamResponse reply;
      // The id 0 means that the worker is hanging up.
      if (!shard->Read(&reply) || reply.id() != request.id()) return std::nullopt;
      joined.MergeFrom(reply);
    }
    return joined;
  }

  // A client that runs for long would open the connections again, after a pause.
  void LeaveDirectPath(const char* why) {
    std::cerr << why << ": going on over gRPC\n";
    shards_.clear();
  }

  Connection& connection_;
  gw::Pool pool_;
  std::vector<std::unique_ptr<DirectSocket>> shards_;
  uint64_t sequence_ = 0;
  bool needs_check_ = true;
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

template <typename T>
void Append(std::vector<T>& column, const gw::Tensor& tensor, gw::Dtype dtype) {
  const std::vector<T> elements = Elements<T>(tensor, dtype);
  column.insert(column.end(), elements.begin(), elements.end());
}

// Takes the next column off the front of packed data. `leaf` is its entry in the layout.
template <typename T>
void AppendPacked(std::vector<T>& column, const gw::Value& leaf, gw::Dtype dtype, size_t rows,
                  std::string_view& data) {
  // In a batch, a leaf is one row's tensor or scalar, without its elements.
  gw::Tensor tensor = leaf.has_tensor() ? leaf.tensor() : leaf.scalar();
  size_t size = rows * sizeof(T);
  for (uint32_t length : tensor.shape()) size *= length;
  if (size > data.size()) throw std::runtime_error("packed data is shorter than its layout");
  tensor.set_data(data.data(), size);
  data.remove_prefix(size);
  Append(column, tensor, dtype);
}

// What all CartPoles gave, from the batches of all shards.
struct Carts {
  explicit Carts(const gw::Results& results) {
    for (const gw::Batch& batch : results.batches()) {
      const gw::Columns& columns = batch.columns();
      if (columns.has_packed()) {
        // The tuple (observation, reward, terminated, truncated, info). A quicker client would parse it
        // only when its bytes change.
        gw::Value layout;
        if (!layout.ParseFromString(columns.packed().layout()) || layout.tuple().items_size() != 5) {
          throw std::runtime_error("unexpected layout");
        }
        const auto& leaves = layout.tuple().items();
        std::string_view data = columns.packed().data();
        AppendPacked(observations, leaves[0], gw::DTYPE_FLOAT32, batch.count(), data);
        AppendPacked(rewards, leaves[1], gw::DTYPE_FLOAT64, batch.count(), data);
        AppendPacked(terminated, leaves[2], gw::DTYPE_BOOL, batch.count(), data);
      } else {
        // The server is free not to pack a step, and never packs a reset or a restore.
        Append(observations, columns.observations().tensor(), gw::DTYPE_FLOAT32);
        if (!columns.has_rewards()) continue;
        Append(rewards, columns.rewards(), gw::DTYPE_FLOAT64);
        Append(terminated, columns.terminated(), gw::DTYPE_BOOL);
      }
    }
  }

  // Row-major [slot][position, velocity, angle, angular velocity].
  std::vector<float> observations;
  std::vector<double> rewards;
  std::vector<uint8_t> terminated;
};

// Pushes each cart the way its pole leans. A slot whose episode ends resets in its next step.
Carts Balance(Pool& pool, Carts carts, int steps) {
  for (int step = 0; step < steps; ++step) {
    std::vector<int64_t> pushes;
    for (int slot = 0; slot < kSlots; ++slot) pushes.push_back(carts.observations[slot * 4 + 2] > 0);
    carts = Carts(pool.Step(Integers(pushes)));
    std::cout << "step" << carts.observations << carts.rewards << carts.terminated << '\n';
  }
  return carts;
}

void CartPole(Connection& connection) {
  gw::CreatePoolRequest wanted;
  wanted.mutable_spec()->set_id("CartPole-v1");
  wanted.set_num_slots(kSlots);
  // Usually left to the server. This way the example has two shards on any.
  wanted.add_shard_sizes(kSlots - 1);
  wanted.add_shard_sizes(1);
  Pool pool(connection, wanted);
  Carts carts = Balance(pool, Carts(pool.Reset(7)), 30);

  // The twenty steps after the restore repeat the twenty after the snapshot.
  const std::string snapshot = pool.TakeSnapshot();
  Balance(pool, carts, 20);
  carts = Carts(pool.Restore(snapshot));

  // CartPole has no action 5. The refusal moves no slot, and the connections go on.
  try {
    pool.Step(Integers({0, 5, 0}));
  } catch (const Refusal& refusal) {
    if (refusal.reason != gw::REASON_INVALID_REQUEST) throw;
    std::cout << "refused " << refusal.what() << '\n';
  }
  Balance(pool, carts, 20);
  pool.Close({snapshot});
}

// Two agents take turns: the speaker names the token that it sees, and the listener repeats it.
void Signaling(Connection& connection) {
  gw::CreatePoolRequest wanted;
  gw::EnvironmentSpec& spec = *wanted.mutable_spec();
  spec.set_id("gymwire/SignalingTurns-v0");
  spec.set_kind(gw::KIND_TURN_BASED);
  (*spec.mutable_arguments())["vocab"].set_int_value(5);
  Pool pool(connection, wanted);
  for (uint64_t seed = 0; seed < 3; ++seed) {
    gw::Game game = pool.Reset(seed).slots(0).game();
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
      game = pool.Move(finished ? gw::Value() : Integers({token})).slots(0).game();
    }
  }
  pool.Close();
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
