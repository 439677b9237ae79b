#pragma once

#include <cstdint>

#include "format/entry.h"
#include "rocketnet/options.h"
#include "rpc/client.h"
#include "rpc/responder.h"

// The messages between clients and nodes, in the form that src/rpc/message.h describes. Those that
// carry replication are in peer_requests.h.

namespace nessie::internal {

using rocketnet::internal::Account;
using rocketnet::internal::buffers_full;
using rocketnet::internal::CallerBudgets;
using rocketnet::internal::cannot_allocate;
using rocketnet::internal::NoFields;
using rocketnet::internal::PendingCall;
using rocketnet::internal::Responder;
using rocketnet::internal::RpcChannel;
using rocketnet::internal::RpcClient;
using rocketnet::internal::RpcMessage;
using rocketnet::internal::Sink;
using rocketnet::internal::too_many_requests;

inline constexpr std::uint32_t kProtocolVersion = 5;

/// The numbers travel between peers. The first two never change, so that versions can be compared.
enum class Method : std::uint32_t {
  kDescribe = 1,
  kJoin,
  kOperate,
  kStatus,
  kPing,
  kAmend,

  kMakeRoom,
  kIsPresent,
  kLeavingEmpty,
  kGoodbye,
  kSettled,
  kLeaked,
  kReturnLeases,
  kClosing,

  kReadLease,
  kAppend,
  kAppendAck,
  kHeartbeat,
  kHeartbeatAck,
  kProbe,
  kSeal,
  kList,
  kFetchCopies,
  kFetchData,
  kFetchParity,
  kUnpin,
  kHandOver,

  kAtomic,
  kAtomicResult,

  kScan,
  kUsed,
  kTransact,
  kPrepare,
  kDecide,
  kInquire,
  kDump,

  kResize,
  kCopyKeys,
  kCompareFolder,

  kRange,
  kEraseRange,
  kLoad,
  kShardLoad,
  kListMeganodes,
  kRepairTables,
};

/// A notice that has no fields.
template <Method kItsMethod>
struct BareNotice {
  static constexpr Method kMethod = kItsMethod;
};

// Every store.

/// Asks what a node is. The reply's body is an encoded `Description` of `shard`, or of another if
/// the worker does not own that one.
struct DescribeRequest {
  static constexpr Method kMethod = Method::kDescribe;
  using Reply = NoFields;

  std::uint32_t protocol_version = kProtocolVersion;
  std::uint32_t shard = 0;
};

/// Asks the same, and makes this the connection of a session, with access to the shard's memory.
struct JoinRequest {
  static constexpr Method kMethod = Method::kJoin;
  using Reply = NoFields;

  std::uint32_t protocol_version = kProtocolVersion;
  std::uint16_t is_node = 0;
  std::uint16_t shard = 0;
  std::uint64_t session = 0;
};

/// An `Outcome`. For a get, the body is the value.
struct OperateReply {
  std::uint64_t version = 0;
  std::int64_t expiry_ms = 0;
  std::int64_t number = 0;
  std::uint32_t value_bytes = 0;
  SchemeCode scheme = 0;
  std::uint16_t unused = 0;

  [[nodiscard]] static OperateReply of(const Outcome& outcome) {
    return {outcome.version, outcome.expiry.time_since_epoch().count(), outcome.number,
            static_cast<std::uint32_t>(outcome.bytes), code_of(outcome.scheme)};
  }
  [[nodiscard]] Outcome outcome() const {
    return {version, value_bytes, Expiry(std::chrono::milliseconds(expiry_ms)), number,
            scheme_of(scheme)};
  }
};

/// Has a key's home run an operation. The key follows, and the body is a put's value. A get that is
/// refused with kWouldBlock is for the client to read itself.
struct OperateRequest {
  static constexpr Method kMethod = Method::kOperate;
  using Reply = OperateReply;

  Verb verb = Verb::kGet;
  Condition condition = Condition::kAlways;
  SchemeCode scheme = kNoSchemeGiven;
  std::uint32_t value_limit = 0;  ///< The longest value that a get may be sent.
  std::uint64_t version = 0;
  std::int64_t expiry_ms = 0;
  std::int64_t delta = 0;
  std::uint32_t only_from_home = 0;  ///< A get is to be sent only a value that lies on this node.
  std::uint32_t unused = 0;

  [[nodiscard]] static OperateRequest of(const Operation& operation) {
    return {.verb = operation.verb,
            .condition = operation.condition,
            .scheme = operation.scheme ? code_of(*operation.scheme) : kNoSchemeGiven,
            .version = operation.version,
            .expiry_ms = operation.expiry.time_since_epoch().count(),
            .delta = operation.delta};
  }
  [[nodiscard]] Expiry expiry() const { return Expiry(std::chrono::milliseconds(expiry_ms)); }
};

/// The reply's body is a `NodeStatus`, as `encode_report` gives it, for the shards of one worker.
struct StatusRequest {
  static constexpr Method kMethod = Method::kStatus;
  using Reply = NoFields;
};

/// Asks for a sign of life.
struct PingRequest {
  static constexpr Method kMethod = Method::kPing;
  struct Reply {
    std::uint32_t stopping = 0;  ///< The node has been asked to stop.
  };
};

enum class ConfigChange : std::uint16_t {
  kCreate,
  kSetDefault,
  kClose,
  kRemove,
  kCatchUp,
  kAcceptLoss,
};

/// Changes the store's configuration. Only kAcceptLoss works without etcd.
struct AmendRequest {
  static constexpr Method kMethod = Method::kAmend;
  using Reply = NoFields;

  ConfigChange change = ConfigChange::kCatchUp;
  SchemeCode scheme = 0;
};

// Stores whose clients write for themselves.

/// Has the node free memory for an entry of a size class. Errors: kNoMemory.
struct MakeRoomRequest {
  static constexpr Method kMethod = Method::kMakeRoom;
  using Reply = NoFields;

  std::uint32_t size_class = 0;
  std::uint32_t only_if_cheap = 0;
};

/// Asks whether a session can still reach the node's memory.
struct IsPresentRequest {
  static constexpr Method kMethod = Method::kIsPresent;
  struct Reply {
    std::uint32_t present = 0;
  };

  std::uint64_t session = 0;
};

/// Tells a peer that the sender is ending without keys, so that its successor will have lost none.
struct LeavingEmptyRequest {
  static constexpr Method kMethod = Method::kLeavingEmpty;
  using Reply = NoFields;

  std::uint32_t node = 0;
};

/// From a peer whose card, or ours, has no atomics: performs one on the shard's memory.
struct AtomicNotice {
  static constexpr Method kMethod = Method::kAtomic;

  std::uint64_t offset = 0;
  std::uint64_t operand = 0;  ///< What a compare-and-swap expects, or a fetch-and-add adds.
  std::uint64_t desired = 0;
  std::uint64_t is_swap = 0;
};

/// Answers the oldest `AtomicNotice` that has had no answer.
struct AtomicResultNotice {
  static constexpr Method kMethod = Method::kAtomicResult;

  std::uint64_t found = 0;
};

/// To a node: the session holds no lease, and has no unlinked cell left to free.
using GoodbyeNotice = BareNotice<Method::kGoodbye>;
/// To a node: nothing written through the session's earlier connections can still be published.
using SettledNotice = BareNotice<Method::kSettled>;
/// To a node: some entry may never be freed, so it should sweep.
using LeakedNotice = BareNotice<Method::kLeaked>;
/// To a client: the node is short of memory.
using ReturnLeasesNotice = BareNotice<Method::kReturnLeases>;
/// To a client: the node is stopping, so place no more values there.
using ClosingNotice = BareNotice<Method::kClosing>;

// Stores whose nodes can be replaced.

/// Asks for how long one-sided reads of the node are sure to be current.
struct ReadLeaseRequest {
  static constexpr Method kMethod = Method::kReadLease;
  struct Reply {
    std::int64_t duration_ns = 0;  ///< 0 if the node is not serving.
    std::int64_t revision = 0;     ///< Of the node's shard map.
    std::uint64_t wiped = 0;       ///< A key that is not in the index may have been lost.
  };
};

/// Changes the store's data nodes, or asks how that goes. The reply's body is a `ResizeReport`.
struct ResizeRequest {
  static constexpr Method kMethod = Method::kResize;
  using Reply = NoFields;
  enum Action : std::uint32_t {
    kProgress,  ///< Answered at once, from a configuration that may be a moment old.
    kStatus,    ///< Answered from the latest.
    kResize,
    kRetire,  ///< The body is the node's address.
  };

  Action action = kProgress;
  std::uint32_t data_nodes = 0;
};

/// As `ResizeStatus`, with one node's keys. What the store waits for follows, or with a target of 0
/// why the change was given up.
struct ResizeReport {
  std::uint32_t data_nodes = 0;
  std::uint32_t target = 0;
  std::uint64_t keys = 0;
  std::uint64_t copied_keys = 0;
};

inline constexpr rocketnet::internal::RpcProtocol kNessieRpc{
    "Nessie", sizeof(OperateRequest) + kMaxKeyBytes, kMaxValueBytes};
static_assert(kNessieRpc.max_head_bytes <= UINT16_MAX);
static_assert(kMaxValueBytes == rocketnet::internal::kMaxRpcBodyBytes);

/// How clients and nodes connect to a node. They retry for themselves.
inline rocketnet::ConnectOptions node_connect_options(const rocketnet::NetworkOptions& network) {
  return {.network = network, .tag = "nessie", .retry_for = {}};
}

inline Error other_version() {
  return {Errc::kProtocol, "the node speaks another version of Nessie; upgrade the older side"};
}

inline Error unknown_request() {
  return {Errc::kUnsupported, "the node does not know this request; upgrade it"};
}

}  // namespace nessie::internal
