#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "format/layout.h"

// What clients and nodes say to each other. A message is a `Message`, a key and a body.

namespace nessie::internal {

inline constexpr std::int64_t kProtocolVersion = 1;

enum class MessageType : std::uint8_t {
  kPart = 1,   ///< The leading bytes of the next message's body, which is too long for one send.
  kReply = 2,  ///< To the request with the same id. With `error` set, the body is its text.

  // Requests.
  kDescribe = 3,   ///< `number` is the protocol version. Answered with a `Description`.
  kJoin = 4,       ///< The same, and makes this the connection of the session in `version`.
  kOperate = 5,    ///< The body is the value.
  kMakeRoom = 6,   ///< For an entry of the class in `number`. With `version` 1, only if cheap.
  kStatus = 7,     ///< Answered with a `NodeStatistics`.
  kIsPresent = 8,  ///< Whether the session in `version` is connected: `number` is 1 or 0.

  // Notices to a node.
  kGoodbye = 9,   ///< The session holds no lease, and owes no cell its retirement.
  kSettled = 10,  ///< Nothing written through the session's earlier connections can be published.
  kLeaked = 11,   ///< Some entry may never be retired.

  // Notices from a node.
  kReturnLeases = 12,
  kClosing = 13,  ///< Place no more values here.
};

struct Message {
  MessageType type = MessageType::kPart;
  Verb verb = Verb::kGet;
  Condition condition = Condition::kAlways;
  std::uint8_t error = 0;  ///< An `Errc`. kWouldBlock means "read it yourself".
  std::uint32_t id = 0;
  std::uint32_t key_bytes = 0;
  std::uint32_t value_bytes = 0;  ///< In a get, the longest value to send back.
  std::uint64_t version = 0;
  std::int64_t expiry_ms = 0;
  std::int64_t number = 0;  ///< In a get, 1 to be sent only a value that lies on that node.
};
static_assert(sizeof(Message) == 40);

/// The fixed part of a `Description`.
struct NodeFacts {
  std::uint64_t incarnation = 0;
  Layout layout;
  std::int64_t grace_ns = 0;
  rocketnet::RemoteRegion region;  ///< After a join.
  std::uint32_t owner = 0;         ///< After a join: what to sign leases with.
  std::uint8_t number = 0;         ///< Its position among the peers.
  std::uint8_t evicts = 0;
  std::uint8_t has_door = 0;
  std::uint8_t cpu_atomics = 0;
  std::array<View, kMaxNodes> views{};
};

struct Description {
  NodeFacts facts;
  std::vector<std::string> peers;  ///< Empty in a store of one node.
};

[[nodiscard]] std::string encode_description(const Description& description);
/// Errors: kProtocol.
[[nodiscard]] Result<Description> decode_description(Bytes bytes);

/// The `shm://` address at which a node meets the clients on its own host.
[[nodiscard]] std::string door_address(std::uint64_t incarnation);

/// Seeds the hash that gives each key its home.
[[nodiscard]] std::uint64_t seed_for(const std::vector<std::string>& peers);

/// `items` with commas between.
[[nodiscard]] std::string join_list(const std::vector<std::string>& items);
/// The reverse. Drops white space and empty items.
[[nodiscard]] std::vector<std::string> split_list(std::string_view text);

}  // namespace nessie::internal
