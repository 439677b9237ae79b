#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "rocketnet/connection.h"
#include "transport/rdma/receive_queue.h"
#include "transport/rdma/remote_keys.h"
#include "transport/rdma/staging.h"

namespace rocketnet::internal {

/// The first bytes of every SEND.
struct SendHeader {
  enum class Kind : std::uint8_t {
    kFrames = 0,       ///< The next bytes of the stream follow, if there are any.
    kWritePrefix = 1,  ///< The next immediate's write was split, and `value` bytes came before.
    kPathFailed = 2,   ///< The sender has stopped `path`, after `value` notifications on it.
  };

  Kind kind = Kind::kFrames;
  std::uint8_t credits = 0;  ///< Slots that the sender has posted since it last said.
  std::uint8_t wants_credits = 0;
  std::uint8_t path = 0;
  std::uint32_t value = 0;
};
inline constexpr std::size_t kFrameBytesPerSend = kSlotBytes - sizeof(SendHeader);

/// What is left to post of an operation, or (kSend) the next `op.bytes` of the frame stream.
struct Work {
  Op op;
  Ticket ticket = 0;
  std::uint32_t bytes_before = 0;  ///< Of the same transfer, in earlier requests.
  bool completes = true;           ///< The operation is complete once this and all before it are.
  bool striped = false;
  bool prefix_sent = false;
};

/// One path's work requests, from being built until they complete. One doorbell carries all that
/// have been added, and only a few of them are signalled.
class RdmaSendQueue {
 public:
  enum class Progress { kBlocked, kPartial, kDone };

  /// What has to be posted again on another path.
  struct Unfinished {
    std::vector<Work> work;
    ByteQueue frames;
  };

  RdmaSendQueue(CompletionQueue& shared, QueuePair& pair, CompletionQueue::MemberId id,
                ReceiveQueue& receives);

  // Each of these adds at most one request, and takes what that covers off `work`. It is blocked
  // only while something is in flight, or while the peer has given no credit.
  [[nodiscard]] Progress add_frames(Work& work, ByteQueue& stream);
  [[nodiscard]] Progress add_transfer(Work& work, Target target, std::size_t max_bytes);
  /// For a path that carries nothing but a stream: adds SENDs for as many of `bytes` as can go, and
  /// returns how many that is.
  [[nodiscard]] std::size_t add_stream(Bytes bytes);
  /// Has `retire` report `ticket` once all that is in flight has succeeded. False if nothing is.
  [[nodiscard]] bool complete_with_last(Ticket ticket);
  /// A SEND of a header alone, which may spend the last credits.
  [[nodiscard]] bool add_notice(SendHeader header);
  /// Follows the writes so far with a read. A write's completion says only that the peer's card has
  /// the bytes; the read's says that its memory has. False if it is needed and there is no room.
  [[nodiscard]] bool add_flush();
  /// A SEND that only returns credits, if they are due.
  void add_due_credits();
  /// A write of nothing, which the peer's card answers even if its process is stopped.
  void add_liveness_probe();
  /// Posts what has been added, and any credits that are due.
  void post();

  /// False if the peer cannot have posted so many.
  [[nodiscard]] bool add_credits(std::uint32_t count);
  /// Lets any send spend the last credits, so that a goodbye need not wait for more.
  void release_reserve() { reserve_ = 0; }
  /// The peer's `Domain::probe_key`.
  void set_probe_key(std::uint32_t key) { probe_key_ = key; }

  /// The request with this number in its id has succeeded, and so have all before it.
  void record_success(std::uint32_t number);
  /// Finishes the requests that have succeeded. Returns the last ticket among them, or 0.
  [[nodiscard]] Ticket retire();

  [[nodiscard]] bool in_flight() const { return !posted_.empty(); }
  /// The bytes of the operations in flight. Each request counts for one more, since some are empty.
  [[nodiscard]] std::size_t load() const { return load_; }
  [[nodiscard]] std::uint32_t take_doorbells() { return std::exchange(doorbells_, 0); }
  /// Why the card refused a chain.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  /// For a path that both ends have stopped, and on which the peer had `received` notifications.
  /// Nothing if to repeat the requests in flight could break the connection's promises.
  [[nodiscard]] std::optional<Unfinished> unfinished(std::uint32_t received);
  /// Gives back all that it has borrowed. The queue pair must have been destroyed.
  void release();

 private:
  struct Request {
    enum class Purpose : std::uint8_t { kWork, kUpkeep, kByteOrderProbe, kFlush };

    Work work{};
    Purpose purpose = Purpose::kWork;
    bool notifies = false;
    std::byte* staged = nullptr;
    SharedRegistration region{};

    [[nodiscard]] std::size_t load() const {
      return purpose == Purpose::kUpkeep ? 0 : work.op.bytes + 1;
    }
  };

  [[nodiscard]] bool has_room() const;
  [[nodiscard]] Buffer stage(std::size_t bytes);
  [[nodiscard]] bool add_send(SendHeader header, Bytes frames, Request request);
  [[nodiscard]] bool add_piece(Request request, Target target);
  ibv_send_wr& append(ibv_wr_opcode opcode, Request request, ibv_sge part);
  void ring_doorbell();
  [[nodiscard]] SharedRegistration find_region(Bytes bytes);
  void copy_result(const Request& request);

  CompletionQueue& shared_;
  QueuePair& pair_;
  ReceiveQueue& receives_;
  const std::uint64_t id_prefix_;
  Staging staging_;
  std::array<std::weak_ptr<const Registration>, 8> recent_regions_;
  std::size_t next_recent_ = 0;

  Queue<Request> posted_;
  std::uint64_t retired_ = 0;  ///< Requests are numbered from 1.
  std::uint64_t succeeded_ = 0;
  std::uint32_t notifications_retired_ = 0;
  std::size_t load_ = 0;

  std::size_t copied_since_doorbell_ = 0;
  std::size_t weight_since_signal_ = 0;
  std::uint32_t doorbells_ = 0;
  std::optional<Error> failure_;

  std::uint32_t credits_ = kOwnSlots;
  std::uint32_t reserve_;
  std::uint32_t probe_key_ = 0;
  bool byte_order_probed_ = false;
  bool swap_atomics_ = false;
  bool needs_flush_ = false;
};

}  // namespace rocketnet::internal
