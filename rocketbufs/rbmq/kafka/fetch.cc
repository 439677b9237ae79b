// Fetch.

#include "rbmq/kafka/connection.h"
#include "rbmq/kafka/requests.h"

namespace rbmq::internal::kafka {
namespace {

/// A response holds no more than this, apart from one batch. Longer ones would be no faster.
constexpr std::size_t kMaxFetchBytes = 8 * kMiB;
/// As the port's memory fills up, responses shrink towards this, which the socket takes at once.
constexpr std::size_t kMinFetchBytes = 32 * kKiB;
/// A slice keeps all the memory that it is a part of, so a shorter one is copied.
constexpr std::size_t kMinBorrowedBytes = 32 * kKiB;
constexpr std::size_t kMaxOpenReads = 16;
constexpr std::int32_t kMaxFetchWaitMs = 60'000;
/// How long past its own wait a fetch waits for the disk, or for memory.
constexpr Duration kFetchGrace = std::chrono::seconds(10);

std::size_t at_least_zero(std::int32_t bytes) {
  return static_cast<std::size_t>(std::max(bytes, 0));
}

/// Gathers slices of the logs until there are enough, or the client's wait is over.
class FetchTask final : public Task {
 public:
  struct Source {
    Text topic;
    Fetch::Partition* answer = nullptr;
    std::shared_ptr<replication::Leader> leader{};  ///< Null after an error.
    Offset first = 0;
    Offset next = 0;
    std::size_t max_bytes = 0;
    std::size_t bytes = 0;
    bool is_done = false;  ///< It has more than this response will carry.
    std::vector<log::Slice> slices{};
  };

  FetchTask(Call& call, const Fetch::Request& request, std::vector<Source> sources)
      : call_(call),
        connection_(call.connection()),
        min_bytes_(at_least_zero(request.min_bytes)),
        max_bytes_(std::min(at_least_zero(request.max_bytes), kMaxFetchBytes)),
        sources_(std::move(sources)) {
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      is_due_ |= !sources_[i].leader;
      // So each partition gets its turn, whether or not the client changes their order.
      if (sources_[i].leader && sources_[i].leader.get() == connection_.first_left_out) start_ = i;
    }
  }

  bool advance(bool expired) override {
    const bool gives_up = expired && is_overdue_;
    const bool has_gathered = open_reads_ == 0 && gather();
    connection_.reserve_output(bytes_ + reading_bytes_);
    if ((!has_gathered || open_reads_ > 0) && !gives_up) {
      if (expired) call_.set_timeout(kFetchGrace);
      is_overdue_ |= expired;
      return false;
    }
    const bool is_enough = bytes_ >= min_bytes_ || (bytes_ > 0 && connection_.output_is_short());
    if (!is_enough && !is_due_ && !expired && !is_overdue_) {
      observe_leaders();
      return false;
    }
    respond();
    return true;
  }

 private:
  /// Returns false if it must wait for memory.
  bool gather() {
    bool has_checked_memory = false;
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      Source& source = sources_[(start_ + i) % sources_.size()];
      if (!source.leader || source.is_done || !check(source)) continue;
      if (source.next >= source.leader->committed()) continue;
      if (!std::exchange(has_checked_memory, true)) {
        if (bytes_ > 0 && connection_.output_is_short()) return true;
        if (connection_.must_wait_to_reply()) {
          call_.stay_awake();
          return false;
        }
        max_bytes_ = std::min(max_bytes_, std::max(connection_.output_room() / 8, kMinFetchBytes));
      }
      if (first_with_records_ == nullptr) first_with_records_ = &source;
      read(source);
    }
    return true;
  }

  bool check(Source& source) {
    const replication::Leader& leader = *source.leader;
    if (!leader.status()) {
      fail_source(source, leader.status().error().code);
    } else if (source.next < leader.start_offset() || source.next > leader.end_offset()) {
      fail_source(source, Code::kOffsetOutOfRange);
    } else {
      return true;
    }
    return false;
  }

  /// The first partition that has records gives a batch of any size, so that the client gets on.
  [[nodiscard]] bool may_exceed(const Source& source) const {
    return &source == first_with_records_ && source.bytes == 0;
  }

  [[nodiscard]] std::size_t room_for(const Source& source) const {
    const auto left = [](std::size_t limit, std::size_t used) {
      return limit - std::min(limit, used);
    };
    return std::min(left(source.max_bytes, source.bytes),
                    left(max_bytes_, bytes_ + reading_bytes_));
  }

  void read(Source& source) {
    while (!source.is_done && source.next < source.leader->committed()) {
      const std::size_t room = room_for(source);
      const bool has_room = room >= kBatchHeaderBytes || may_exceed(source);
      // The open reads may bring less than was set aside for them.
      if (open_reads_ >= (has_room ? kMaxOpenReads : 1)) return;
      if (!has_room) return finish(source);
      if (auto slice = source.leader->try_read(source.next, room)) {
        take(source, std::move(*slice), room);
      } else {
        return is_worth_reading(source) ? read_from_disk(source, room) : finish(source);
      }
    }
  }

  /// Otherwise what there is goes first, and the disk is read for the next fetch.
  [[nodiscard]] bool is_worth_reading(const Source& source) const {
    return may_exceed(source) ||
           (source.bytes == 0 && bytes_ < max_bytes_ / 2 && !has_wasted_read_ && !is_overdue_);
  }

  void read_from_disk(Source& source, std::size_t room) {
    ++open_reads_;
    reading_bytes_ += room;
    call_.hold(
        source.leader->read(source.next, room, [this, &source, room](Outcome<log::Slice> slice) {
          reading_bytes_ -= room;
          if (slice) {
            take(source, std::move(*slice), room);
            has_wasted_read_ |= source.is_done;
          } else {
            fail_source(source, slice.error().code);
          }
          if (--open_reads_ == 0) call_.wake();
        }));
  }

  void take(Source& source, log::Slice slice, std::size_t room) {
    const std::size_t bytes = slice.bytes.size();
    if (slice.end_offset <= source.next || (bytes > room && !may_exceed(source)))
      return finish(source);
    source.next = slice.end_offset;
    if (bytes == 0) return;
    source.bytes += bytes;
    bytes_ += bytes;
    if (bytes < kMinBorrowedBytes) {
      const auto copy = std::make_shared<const std::string>(text_of(slice.bytes));
      slice = {bytes_of(*copy), copy};
    }
    source.slices.push_back(std::move(slice));
  }

  void finish(Source& source) { is_due_ = source.is_done = true; }

  void fail_source(Source& source, Code code) {
    finish(source);
    if (source.bytes > 0) return;  // The next fetch meets the error.
    if (code == Code::kCorruptMessage) {
      // Clients give up on this error, though another replica will take over.
      const replication::TopicInfo* const topic = call_.context().topic(source.topic);
      const auto index = static_cast<std::size_t>(source.answer->index);
      if (topic && index < topic->partitions.size() && topic->partitions[index].replicas.size() > 1)
        code = Code::kStorageError;
    }
    const bool is_too_new = code == Code::kStorageError && call_.version() < 6;
    source.answer->error = is_too_new ? Code::kNotLeaderOrFollower : as_leadership_error(code);
  }

  void observe_leaders() {
    if (!observers_.empty()) return;
    observers_ = std::vector<std::optional<Observer>>(sources_.size());
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      observers_[i].emplace(sources_[i].leader->changed(), [this] { call_.wake(); });
    }
  }

  /// Where compaction has removed all that was left, an empty batch moves the client past the gap.
  void add_empty_batch(Source& source) {
    const auto bytes = call_.arena().list<std::byte>(kBatchHeaderBytes);
    BatchHeader header;
    header.base_offset = source.first;
    header.last_offset_delta =
        static_cast<std::int32_t>(std::min<Offset>(source.next - source.first - 1, INT32_MAX));
    seal_batch(bytes, header);
    source.answer->records.bytes = bytes;
  }

  void respond() {
    connection_.first_left_out = nullptr;
    for (std::size_t i = 0; i < sources_.size() && connection_.first_left_out == nullptr; ++i) {
      const Source& source = sources_[(start_ + i) % sources_.size()];
      if (source.is_done && source.bytes == 0 && source.answer->error == Code::kNone)
        connection_.first_left_out = source.leader.get();
    }
    std::vector<log::Slice> slices;
    for (Source& source : sources_) {
      Fetch::Partition& answer = *source.answer;
      if (answer.error != Code::kNone) continue;
      answer.high_watermark = answer.last_stable_offset = source.leader->committed();
      answer.start_offset = source.leader->start_offset();
      answer.records.gap_bytes = source.bytes;
      if (source.bytes == 0 && source.next > source.first) add_empty_batch(source);
      std::ranges::move(source.slices, std::back_inserter(slices));
    }
    connection_.reserve_output(0);
    call_.reply(slices);
  }

  Call& call_;
  Connection& connection_;
  const std::size_t min_bytes_;
  std::size_t max_bytes_;
  std::vector<Source> sources_;
  std::size_t start_ = 0;
  const Source* first_with_records_ = nullptr;

  std::size_t bytes_ = 0;
  std::size_t reading_bytes_ = 0;  ///< The most that the open reads should bring.
  std::size_t open_reads_ = 0;
  bool is_due_ = false;  ///< It has an error to tell of, or has left records out.
  bool is_overdue_ = false;
  bool has_wasted_read_ = false;
  std::vector<std::optional<Observer>> observers_;
};

}  // namespace

void serve(Call& call, const Fetch::Request& request, Fetch::Response& response) {
  // A response with the session 0 tells a client to go on naming all its partitions.
  if (request.session_epoch > 0) {
    response.error = Code::kFetchSessionIdNotFound;
    return;
  }
  response.topics = call.mirror<Fetch::Partition>(request.topics);
  std::vector<FetchTask::Source> sources;
  for (std::size_t t = 0; t < request.topics.size(); ++t) {
    const auto& topic = request.topics[t];
    const Outcome<void> allowed = call.check_topic(Right::kRead, topic.name);
    for (std::size_t p = 0; p < topic.partitions.size(); ++p) {
      const Fetch::Wanted& wanted = topic.partitions[p];
      Fetch::Partition& answer = response.topics[t].partitions[p];
      answer.index = wanted.index;
      auto leader = allowed ? call.context().leader(topic.name, wanted.index, wanted.current_epoch)
                            : refuse({allowed.error().code});
      if (!leader) answer.error = as_leadership_error(leader.error().code);
      sources.push_back({topic.name, &answer, std::move(leader).value_or(nullptr), wanted.offset,
                         wanted.offset, at_least_zero(wanted.max_bytes)});
    }
  }
  if (sources.empty()) return;
  call.set_long_poll();
  call.set_timeout(std::chrono::milliseconds(std::clamp(request.max_wait_ms, 0, kMaxFetchWaitMs)));
  const std::size_t bytes = sources.capacity() * (sizeof(FetchTask::Source) + 4 * sizeof(Observer));
  call.set_task(std::make_unique<FetchTask>(call, request, std::move(sources)), bytes);
}

}  // namespace rbmq::internal::kafka
