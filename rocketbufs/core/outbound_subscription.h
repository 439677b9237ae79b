#pragma once

#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "core/connection_writer.h"
#include "core/output_stats.h"
#include "core/sizing.h"
#include "core/source.h"

namespace rocketbufs::internal {

class Sender;

/// The sending end of one subscription: moves deliveries from its sources into the subscriber's
/// ring, as far as credit or the claim allows. It belongs to its loop, except where noted.
class OutboundSubscription final : public Job, public ConnectionWriter::Writer {
 public:
  OutboundSubscription(std::shared_ptr<ConnectionWriter> wire, std::weak_ptr<Sender> sender,
                       bid_t bid);

  void attach(std::shared_ptr<OutputStats> ledger) { ledger_ = std::move(ledger); }
  /// Any thread may call it, between `attach` and `detach`.
  void draw_from(const std::shared_ptr<Source>& source, const void* group);
  /// Lets go of every source. `why` is the loss to report, if data is outstanding.
  void detach(const Error& why);
  /// The subscription is over, and nothing more may be said of it.
  void end() { ended_ = true; }

  /// These return false if the peer has broken the rules.
  [[nodiscard]] bool on_ring(const RingBody& ring);
  [[nodiscard]] bool on_credit(StreamPosition consumed);

  [[nodiscard]] StreamPosition consumed() const { return consumed_; }
  /// Any thread may call these two.
  [[nodiscard]] std::uint64_t unconsumed() const { return unconsumed_; }
  void ask_for_credit_soon();
  void hold_until_consumed(std::shared_ptr<FlushToken> token);
  /// See `Reader::hasten`. Any thread may call it.
  [[nodiscard]] bool hasten() const;

  /// Sends what its sources have published and no more, and then schedules the wire.
  void finish();
  [[nodiscard]] bool is_finished() const { return live_feeds_ == 0; }
  [[nodiscard]] bool is_stalled() const { return stalled_; }

 private:
  class Feed;
  struct Transfer {
    std::shared_ptr<Feed> feed{};  ///< Null for a claim.
    Batch batch{};
    // In overwrite mode, what to tell the subscriber once the bytes prove whole.
    std::uint64_t missed = 0;
    std::size_t notice_bytes = 0;
  };
  struct Flush {
    std::uint64_t seq;
    std::shared_ptr<FlushToken> token;
  };

  void run() override;
  bool sweep() override;
  void on_written() override;

  [[nodiscard]] bool watch_for_stall();
  [[nodiscard]] bool age_ring();
  [[nodiscard]] bool serve_first_feed();
  [[nodiscard]] Source::Room room() const;
  void make_room(std::size_t need, bool overwrite);
  void want_ring(std::size_t need, bool filled);
  void ask_for_credit();
  void claim_ahead(std::size_t need);
  void transfer(std::shared_ptr<Feed> feed, Batch batch);
  void announce(const Transfer& done);
  void set_stalled(bool stalled);
  void retire_if_finished(const std::shared_ptr<Feed>& feed);

  const std::shared_ptr<ConnectionWriter> wire_;
  const std::weak_ptr<Sender> sender_;
  const bid_t bid_;
  std::shared_ptr<OutputStats> ledger_;
  /// Counts detachments, so that a feed made before one does not start after it.
  std::atomic<std::uint32_t> epoch_ = 0;
  std::atomic<std::size_t> live_feeds_ = 0;  ///< Those that have yet to run included.
  bool finishing_ = false;
  bool ended_ = false;

  std::unordered_set<std::shared_ptr<Feed>> feeds_;
  Queue<std::shared_ptr<Feed>> line_;  ///< Those that may have data, in turn.
  std::size_t line_weight_ = 0;
  Queue<Transfer> transfers_;
  std::vector<std::uint32_t> sizes_;
  std::vector<Flush> flushes_;

  std::optional<RingBody> ring_;
  std::optional<std::size_t> wished_;  ///< Set while a ring is awaited.
  Sizing sizing_;
  /// Offering a large ring back now and then lets the subscriber share out its memory afresh.
  bool renewal_due_ = false;
  bool stalled_ = false;
  std::atomic<bool> awaits_consumer_ = false;
  std::atomic<bool> jammed_ = false;

  StreamPosition sent_;
  StreamPosition consumed_;
  std::atomic<std::uint64_t> unconsumed_ = 0;  ///< The deliveries between the two.
  std::uint64_t asked_seq_ = 0;
  /// `Sender::messages_heard` at the last sweep, if the subscriber owed anything then.
  std::optional<std::uint64_t> heard_when_waiting_;
  Duration stalled_for_{};

  bool overwrite_ = false;
  std::uint64_t claim_posted_ = 0;  ///< Also the source of the write that carries it.
  std::uint64_t claim_landed_ = 0;
  std::uint64_t missed_ = 0;
  ByteQueue notices_;
};

}  // namespace rocketbufs::internal
