#include "rbmq/groups/rereader.h"

#include "rbmq/groups/queue_protocol.h"

namespace rbmq::internal::groups {

void Rereader::want(Place place) {
  wanted_.insert(wanted_.end(), place);
  if (!passes_.contains(place.partition)) to_steer_.insert(place.partition);
  idle_ticks_ = 0;
}

std::optional<Offset> Rereader::first_wanted(std::uint32_t partition, Offset from) const {
  const auto found = wanted_.lower_bound({partition, from});
  if (found == wanted_.end() || found->partition != partition) return {};
  return found->offset;
}

void Rereader::run() {
  native::ConsumerEngine* engine = reader_.engine();
  if (engine == nullptr) {
    if (wanted_.empty() || !reader_.can_open()) return;
    engine = &reader_.open({.paused = true, .read_ahead_bytes = 128 * kKiB});
    passes_.clear();
    to_steer_.clear();
    for (const Place& place : wanted_) to_steer_.insert(to_steer_.end(), place.partition);
  }
  do {
    steer(*engine);
    engine->take([this](const StoredRecord& record) { return offer(record); });
  } while (!to_steer_.empty());
}

void Rereader::steer(native::ConsumerEngine& engine) {
  for (const std::uint32_t partition : std::exchange(to_steer_, {})) {
    const auto current = passes_.find(partition);
    if (current != passes_.end()) {
      Pass& pass = current->second;
      if (const auto next = first_wanted(partition, pass.next); next && *next <= pass.last) {
        pass = {*next, pass.last};
        engine.seek(partition, *next);
        continue;
      }
    }
    if (const auto first = first_wanted(partition, 0)) {
      passes_[partition] = {*first, std::prev(wanted_.lower_bound({partition + 1, 0}))->offset};
      engine.seek(partition, *first);
    } else if (passes_.erase(partition) > 0) {
      engine.pause(partition);
    }
  }
}

bool Rereader::offer(const StoredRecord& record) {
  constexpr std::size_t kMaxSkippedBytes = 256 * kKiB;
  const auto current = passes_.find(record.partition);
  if (current == passes_.end()) return true;
  if (!to_steer_.empty() && to_steer_.contains(record.partition)) return false;
  Pass& pass = current->second;
  pass_over(record.partition, pass, record.offset);
  if (const auto found = wanted_.find({record.partition, record.offset}); found != wanted_.end()) {
    if (!receiver_.on_reread(record)) return false;
    wanted_.erase(found);
    pass.skipped_bytes = 0;
  } else {
    pass.skipped_bytes += RecordQueue::bytes_for(record);
  }
  pass.next = record.offset + 1;
  const auto next = first_wanted(record.partition, pass.next);
  if (!next || *next > pass.last || pass.skipped_bytes > kMaxSkippedBytes)
    to_steer_.insert(record.partition);
  return true;
}

/// The engine has come to `offset`, so there is no record between there and the last it gave.
void Rereader::pass_over(std::uint32_t partition, Pass& pass, Offset offset) {
  for (auto gone = wanted_.lower_bound({partition, pass.next});
       gone != wanted_.end() && *gone < Place{partition, offset}; gone = wanted_.erase(gone)) {
    receiver_.on_gone(*gone);
  }
  pass.next = std::max(pass.next, offset);
}

void Rereader::tick() {
  constexpr unsigned kIdleTicks = 20;
  native::ConsumerEngine* const engine = reader_.engine();
  if (engine == nullptr) return;
  if (wanted_.empty() && ++idle_ticks_ >= kIdleTicks) return reader_.close();
  const std::vector<Offset> positions =
      engine->ready() ? engine->positions() : std::vector<Offset>();
  for (auto& [partition, pass] : passes_) {
    if (partition < positions.size()) pass_over(partition, pass, positions[partition]);
    const auto next = first_wanted(partition, pass.next);
    if (!next || *next > pass.last) to_steer_.insert(partition);
  }
}

}  // namespace rbmq::internal::groups
