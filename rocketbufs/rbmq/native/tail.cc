#include "rbmq/native/tail.h"

#include "base/sync.h"

namespace rbmq::internal::native {
namespace {

/// A reader that joins passes over at most this much, besides the slice that has its offset.
constexpr std::size_t kBytesPerMark = 16 * kKiB;

}  // namespace

std::shared_ptr<Tail> Tail::create(std::shared_ptr<replication::Leader> leader, std::size_t bytes,
                                   rocketnet::internal::ByteBudget& budget,
                                   std::uint64_t& copied_bytes) {
  rocketnet::internal::ByteBudget::Charge charge(budget);
  if (!charge.try_resize(bytes)) return nullptr;
  auto region = rocketnet::Region::create(bytes, {.read_only_to_peers = true});
  if (!region) return nullptr;
  return std::shared_ptr<Tail>(
      new Tail(std::move(leader), std::move(*region), std::move(charge), copied_bytes));
}

Tail::Tail(std::shared_ptr<replication::Leader> leader, rocketnet::Region region,
           rocketnet::internal::ByteBudget::Charge charge, std::uint64_t& copied_bytes)
    : leader_(std::move(leader)),
      region_(std::move(region)),
      capacity_(region_.size() - kTailRingAt),
      charge_(std::move(charge)),
      copied_bytes_(copied_bytes),
      end_offset_(leader_->committed()),
      on_leader_(leader_->changed(), [this] { on_leader_changed(); }) {}

std::optional<std::uint64_t> Tail::join(Offset offset) {
  if (readers_ > 0) {
    fill();
  } else if (end_offset_ != leader_->committed()) {
    restart();
  }
  std::optional<std::uint64_t> position;
  if (offset == end_offset_) position = end_;
  for (std::size_t i = marks_.size(); !position && offset < end_offset_ && i > 0; --i) {
    if (marks_[i - 1].offset <= offset) position = marks_[i - 1].position;
  }
  if (position) ++readers_;
  publish();
  return position;
}

void Tail::leave() {
  if (--readers_ == 0) read_ = {};
  publish();
}

void Tail::on_leader_changed() {
  if (has_ended()) return ended_.notify();
  if (readers_ > 0) fill();
}

void Tail::fill() {
  const std::uint64_t start = end_;
  while (!read_ && end_offset_ < leader_->committed()) {
    // Copying more than the ring holds would overrun every reader all the same.
    if (end_offset_ < leader_->start_offset() || end_ - start >= capacity_) {
      restart();
    } else if (const auto slice = leader_->try_read(end_offset_, capacity_ / 8)) {
      append(*slice);
    } else {
      read_ = leader_->read(end_offset_, capacity_ / 8, [this](const Outcome<log::Slice>& read) {
        read_ = {};
        if (has_ended()) return;
        read ? append(*read) : restart();
        grown_.notify();
        fill();
      });
    }
  }
  if (end_ != start) grown_.notify();
}

void Tail::append(const log::Slice& slice) {
  const Bytes bytes = slice.bytes;
  if (bytes.size() > capacity_ / 2 || slice.end_offset <= end_offset_) return restart();
  if (marks_.empty() || end_ - marks_.back().position >= kBytesPerMark)
    marks_.push({end_offset_, end_});
  const std::uint64_t end = end_ + bytes.size();
  if (end > capacity_) raise_floor(end - capacity_);
  std::byte* const ring = region_.data() + kTailRingAt;
  const std::size_t before_wrap = std::min(bytes.size(), capacity_ - end_ % capacity_);
  rocketnet::internal::put_bytes(ring + end_ % capacity_, bytes.first(before_wrap));
  rocketnet::internal::put_bytes(ring, bytes.subspan(before_wrap));
  end_ = end;
  end_offset_ = slice.end_offset;
  copied_bytes_ += bytes.size();
  while (!marks_.empty() && end_ - marks_.front().position > capacity_ / 2) marks_.pop();
  publish();
}

/// Leaves out what is committed. Every reader finds that it has been overrun, and asks for that.
void Tail::restart() {
  end_ += capacity_ + 1;
  end_offset_ = leader_->committed();
  marks_ = {};
  raise_floor(end_ - capacity_);
  publish();
}

void Tail::raise_floor(std::uint64_t floor) {
  rocketnet::internal::word_at(region_.data() + kTailFloorAt).store(floor);
  rocketnet::internal::full_fence();  // The copy that follows must not be seen first.
}

void Tail::publish() {
  rocketnet::internal::word_at(region_.data() + kTailWordAt).store(word().pack());
}

}  // namespace rbmq::internal::native
