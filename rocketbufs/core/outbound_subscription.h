#pragma once

#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "core/connection_writer.h"
#include "core/output_stats.h"
#include "core/ring_sizer.h"
#include "core/source.h"

namespace rocketbufs::internal {

class Sender;

/// The sending end of one subscription. It writes deliveries from its sources into the subscriber's
/// ring, as far as credit or the claim allows. It belongs to its loop, except where noted.
class OutboundSubscription final : public LoopJob, public ConnectionWriter::WriteObserver {
 public:
  OutboundSubscription(std::shared_ptr<ConnectionWriter> writer, std::weak_ptr<Sender> sender,
                       bid_t bid);

  void attach(std::shared_ptr<OutputStats> stats) { stats_ = std::move(stats); }
  /// Starts to read `source`. Any thread may call it, between `attach` and `detach`.
  void add_source(const std::shared_ptr<Source>& source, const void* group);
  /// Releases every source. `why` is reported as a loss if data is outstanding.
  void detach(const Error& why);
  /// Marks the subscription as ended, after which no message about it may be sent.
  void end() { ended_ = true; }

  /// Handlers for the peer's messages. They return false on a protocol violation.
  [[nodiscard]] bool on_ring_grant(const RingGrant& ring);
  [[nodiscard]] bool on_credit(StreamPosition consumed);

  [[nodiscard]] StreamPosition consumed() const { return consumed_; }
  /// Any thread may call these two.
  [[nodiscard]] std::uint64_t unconsumed() const { return unconsumed_; }
  void post_credit_request();
  void hold_until_consumed(std::shared_ptr<FlushToken> token);
  /// Implements `SourceReader::try_unblock`. Any thread may call it.
  [[nodiscard]] bool try_unblock() const;

  /// Sends what its sources have published so far, and then schedules the connection's writer.
  void finish();
  [[nodiscard]] bool is_finished() const { return live_cursors_ == 0; }
  [[nodiscard]] bool is_stalled() const { return stalled_; }

 private:
  class Cursor;
  struct Transfer {
    std::shared_ptr<Cursor> cursor{};  ///< Null for the write of a claim.
    Batch batch{};
    // In overwrite mode, the gap and sizes to report once the bytes are known to be intact.
    std::uint64_t missed = 0;
    std::size_t sizes_bytes = 0;
  };
  struct PendingFlush {
    std::uint64_t seq;
    std::shared_ptr<FlushToken> token;
  };

  void run() override;
  bool tick() override;
  void on_written() override;

  [[nodiscard]] bool watch_for_stall();
  [[nodiscard]] bool release_idle_ring();
  [[nodiscard]] bool send_next_batch();
  [[nodiscard]] Source::BatchLimits room() const;
  void make_room(std::size_t min_bytes, bool overwrite);
  void request_ring(std::size_t min_bytes, bool filled);
  void request_credit();
  void claim_ahead(std::size_t min_bytes);
  void transfer(std::shared_ptr<Cursor> cursor, Batch batch);
  void send_notification(const Transfer& done);
  void set_stalled(bool stalled);
  void retire_if_finished(const std::shared_ptr<Cursor>& cursor);

  const std::shared_ptr<ConnectionWriter> writer_;
  const std::weak_ptr<Sender> sender_;
  const bid_t bid_;
  std::shared_ptr<OutputStats> stats_;
  /// The number of detachments, so that a cursor made before one does not start after it.
  std::atomic<std::uint32_t> epoch_ = 0;
  std::atomic<std::size_t> live_cursors_ = 0;  ///< Includes those that have not yet run.
  bool finishing_ = false;
  bool ended_ = false;

  std::unordered_set<std::shared_ptr<Cursor>> cursors_;
  Queue<std::shared_ptr<Cursor>> ready_cursors_;  ///< Cursors that may have data, round robin.
  std::size_t pinned_bytes_ = 0;
  Queue<Transfer> transfers_;
  std::vector<std::uint32_t> sizes_;
  std::vector<PendingFlush> flushes_;

  std::optional<RingGrant> ring_;
  std::optional<std::size_t> requested_bytes_;  ///< Set while a ring grant is awaited.
  RingSizer sizer_;
  /// Whether to release a large ring and request it again, so the subscriber can rebalance memory.
  bool renewal_due_ = false;
  bool stalled_ = false;
  std::atomic<bool> awaits_consumer_ = false;
  std::atomic<bool> backlogged_ = false;

  StreamPosition sent_;
  StreamPosition consumed_;
  std::atomic<std::uint64_t> unconsumed_ = 0;  ///< The deliveries sent and not yet consumed.
  std::uint64_t credit_requested_seq_ = 0;
  /// `Sender::messages_received` at the last tick, if the subscriber had unconsumed data then.
  std::optional<std::uint64_t> received_at_last_tick_;
  Duration stalled_for_{};

  bool overwrite_ = false;
  std::uint64_t claim_posted_ = 0;  ///< Also the local buffer of the write that carries it.
  std::uint64_t claim_landed_ = 0;
  std::uint64_t missed_ = 0;
  ByteQueue pending_sizes_;
};

}  // namespace rocketbufs::internal
