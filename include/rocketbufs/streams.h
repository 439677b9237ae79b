#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketbufs/rs.h"
#include "rocketbufs/runtime.h"
#include "rocketnet/export.h"

// RocketStreams: named live streams of chunks, in rings where the newest replace the oldest.

namespace rs {

using rocketnet::Bytes;
using rocketnet::Duration;
using rocketnet::Errc;
using rocketnet::Error;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::Result;

using RsId = rs_id;
using RsChunk = rs_chunk;

/// The limit on the name of a stream or of a node.
inline constexpr std::size_t kMaxNameBytes = 200;
/// The limit on the streams that one node offers, its own and those that it relays.
inline constexpr std::size_t kMaxStreams = 4096;

struct RsOptions {
  /// This node's name, for `set_outbound` on the nodes upstream. Several may share a name.
  std::string node{};
  /// Where the nodes downstream connect. A node that listens also relays all that it receives, and
  /// needs the root secret if there is one. It offers each caller the streams that it may read.
  std::vector<std::string> listen{};
  /// The nodes to receive from. Each is dialled until it answers, and again whenever it is lost.
  std::vector<std::string> upstream{};
  /// Names to give `set_inbound` at the start.
  std::vector<std::string> inbound{};
  /// The ring size of a stream that is created with none.
  std::size_t ring_bytes = 8 * kMiB;
  /// The runtime's options. `memory_budget` bounds the streams created, and likewise those
  /// received. Chunks are large and infrequent, so workers do not spin for them.
  rocketbufs::Options runtime{.memory_budget = rocketnet::kGiB,
                              .worker = {.wait = rocketnet::WaitPolicy::kSleep}};
};

/// Appends the settings that fill `options`, which must outlive them.
ROCKET_EXPORT void add_settings(rocketnet::Settings& settings, RsOptions& options);

/// A stream that a node has created or is receiving.
struct RsStreamInfo {
  RsId id = 0;
  std::string name{};
  std::size_t ring_bytes = 0;
  std::uint64_t chunks = 0;  ///< Disseminated or received here.
  std::uint64_t bytes = 0;
  std::uint64_t missed = 0;  ///< Chunks that never arrived, after the first that did.
  /// Chunks that arrived with more than a ring's worth not yet given to `data_consumed`.
  std::uint64_t overruns = 0;
};

struct RsStatus {
  std::vector<RsStreamInfo> created{};
  std::vector<RsStreamInfo> received{};
  std::size_t upstream_nodes = 0;  ///< Upstream nodes that are connected now.
  std::size_t downstream_nodes = 0;
  std::size_t waiting_streams = 0;  ///< Wanted, but not received: they do not fit in the budget.
  /// Why a node upstream turned this one's last call away, if that was for its secret or
  /// credential. It goes on calling, since `rocketnet::reload` may bring a new one.
  std::optional<Error> denial{};
};

/// One node: it creates streams, receives them, or both. No call waits for another node.
///
/// Any thread may call it. Callbacks run on its own threads, and may make any call but the
/// destructor. The inbound and stream callbacks run one at a time.
class ROCKET_EXPORT RsManager {
 public:
  /// These throw `rocketnet::Exception`. The file is TOML, with the keys of `add_settings`.
  explicit RsManager(const RsOptions& options);
  explicit RsManager(const std::string& config_path);
  RsManager(const RsManager&) = delete;
  RsManager& operator=(const RsManager&) = delete;
  /// Waits for a running callback, and up to `linger` for chunks that are still on their way.
  ~RsManager();

  /// Returns the listeners' addresses, with real ports in place of 0.
  [[nodiscard]] const std::vector<std::string>& addresses() const;
  [[nodiscard]] RsStatus status() const;

  /// Offers a new stream to the nodes downstream. Its ring, which is also its largest chunk, has
  /// `ring_bytes`. Names need not be unique. Errors: kInvalidArgument, kLimit, kNoMemory.
  [[nodiscard]] Result<RsId> create_stream(std::string_view name, std::size_t ring_bytes = 0);
  /// Destroys a stream. Nodes that are receiving it still get its last chunks. Errors: kNotFound.
  [[nodiscard]] Result<void> destroy_stream(RsId stream);

  // A node receives a stream once either end routes it there, starting with all that is still in
  // the ring. The later call wins. Routes outlast connections, and take effect shortly.

  /// These route a stream created or relayed here to a node. Errors: kNotFound, kInvalidArgument.
  [[nodiscard]] Result<void> set_outbound(std::string_view node, RsId stream);
  [[nodiscard]] Result<void> drop_outbound(std::string_view node, RsId stream);
  /// These route the streams of a name here, now and later; "*" is all that it may read. Errors:
  /// kInvalidArgument, kDenied (this node's credential may not read it).
  [[nodiscard]] Result<void> set_inbound(std::string_view name);
  [[nodiscard]] Result<void> drop_inbound(std::string_view name);

  /// Lends the next `size` bytes of the ring, to fill in place. A stream lends one chunk at a time:
  /// asking again abandons the last. Errors: kNotFound, kTooLarge, kWouldBlock (it is on loan to
  /// another thread).
  [[nodiscard]] Result<RsChunk> allocate_chunk(RsId stream, std::size_t size);
  /// Sends the first `size` bytes. Errors: kNotFound, kInvalidArgument (not on loan, or shorter).
  [[nodiscard]] Result<void> disseminate_chunk(const RsChunk& chunk, std::size_t size,
                                               void* context = nullptr);
  void abandon_chunk(const RsChunk& chunk);

  /// Called with each later chunk's context, once every node on its route has it or has missed it.
  void outbound_callback(std::function<void(void* context)> callback);

  /// Called with each chunk, in order within its stream. The chunk's memory is mapped until its
  /// stream ends here, but may be overwritten at any time: use it, and then ask `is_valid`.
  /// A node that does not relay receives nothing until this is set.
  void inbound_callback(std::function<void(const RsChunk&)> callback);
  /// Called before a stream's first chunk, and after its last, whether the stream, its route or its
  /// connection has ended. The memory goes when that call returns. Set it before the one above.
  void stream_callback(std::function<void(RsId, const std::string& name, bool began)> callback);

  /// Says that the oldest `size` bytes received are no longer needed. Nothing waits for this: it
  /// only feeds `RsStreamInfo::overruns`. Errors: kNotFound, kInvalidArgument (more than is held).
  [[nodiscard]] Result<void> data_consumed(RsId stream, std::size_t size);

  /// Whether a received chunk has been whole until now. Once false, it stays so.
  [[nodiscard]] bool is_valid(const RsChunk& chunk) const;
  /// Gives a valid chunk's bytes to `reader`, which must not call the manager, and returns whether
  /// they stayed whole. It is safe even if the stream has ended.
  [[nodiscard]] bool use_chunk(const RsChunk& chunk,
                               const std::function<void(Bytes)>& reader) const;

 private:
  struct ROCKET_HIDDEN Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rs
