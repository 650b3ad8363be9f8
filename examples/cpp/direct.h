// A connection to the worker of one shard. See "The direct path" in docs/protocol.md.
#pragma once

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <string>

#include "gymwire/v1/direct.pb.h"

// Every fault shows as `false` or null. The reason never matters, since the cure is always gRPC.
class DirectSocket {
 public:
  static std::unique_ptr<DirectSocket> Open(const std::string& host, const gymwire::v1::DirectAccess& access,
                                            int shard) {
    addrinfo hints{}, *found = nullptr;
    hints.ai_socktype = SOCK_STREAM;
    if (getaddrinfo(host.c_str(), std::to_string(access.port()).c_str(), &hints, &found) != 0) return nullptr;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    // A name may stand for several servers. Only the pool's own gives the proof.
    for (const addrinfo* address = found; address; address = address->ai_next) {
      std::unique_ptr<DirectSocket> direct(new DirectSocket(address->ai_family));
      if (direct->Connect(*address) && direct->ShakeHands(access, shard)) return direct;
    }
    return nullptr;
  }

  DirectSocket(const DirectSocket&) = delete;
  DirectSocket& operator=(const DirectSocket&) = delete;
  ~DirectSocket() { close(descriptor_); }

  // A frame is a big-endian 32-bit length, and then a message.
  bool Write(const google::protobuf::Message& message) {
    const uint32_t length = htonl(message.ByteSizeLong());
    std::string frame(reinterpret_cast<const char*>(&length), sizeof length);
    message.AppendToString(&frame);
    for (size_t done = 0; done < frame.size();) {
      const ssize_t sent = send(descriptor_, frame.data() + done, frame.size() - done, MSG_NOSIGNAL);
      if (sent <= 0) return false;
      done += sent;
    }
    return true;
  }

  bool Read(google::protobuf::Message* message, uint32_t max_bytes = INT32_MAX) {
    uint32_t length;
    if (!ReadBytes(reinterpret_cast<char*>(&length), sizeof length) || ntohl(length) > max_bytes) return false;
    std::string bytes(ntohl(length), '\0');
    return ReadBytes(bytes.data(), bytes.size()) && message->ParseFromString(bytes);
  }

 private:
  static constexpr int kHandshakeSeconds = 1, kReplySeconds = 10;
  static constexpr uint32_t kMaxWelcomeBytes = 256;

  explicit DirectSocket(int family) : descriptor_(socket(family, SOCK_STREAM, 0)) {}

  bool Connect(const addrinfo& address) {
    const int on = 1;
    setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    // A firewall may drop packets in silence. On Linux this timeout also holds for `connect`.
    SetTimeout(kHandshakeSeconds);
    return connect(descriptor_, address.ai_addr, address.ai_addrlen) == 0;
  }

  bool ShakeHands(const gymwire::v1::DirectAccess& access, int shard) {
    gymwire::v1::Greeting greeting;
    greeting.set_route(access.route());
    greeting.set_shard(shard);
    gymwire::v1::Welcome welcome;
    if (!Write(greeting) || !Read(&welcome, kMaxWelcomeBytes)) return false;
    // Whoever cannot give the proof must not get the key.
    if (welcome.proof() != access.proof()) return false;
    // With TLS on the gRPC port, TLS would start here.
    gymwire::v1::Credentials credentials;
    credentials.set_key(access.key());
    // A slower step is not lost: its repeat over gRPC waits for it.
    SetTimeout(kReplySeconds);
    return Write(credentials);
  }

  void SetTimeout(int seconds) {
    const timeval timeout{seconds, 0};
    for (int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
      setsockopt(descriptor_, SOL_SOCKET, option, &timeout, sizeof timeout);
    }
  }

  bool ReadBytes(char* bytes, size_t size) {
    for (size_t done = 0; done < size;) {
      const ssize_t received = recv(descriptor_, bytes + done, size - done, 0);
      if (received <= 0) return false;
      done += received;
    }
    return true;
  }

  const int descriptor_;
};
