#include "resilience/home/shard.h"

#include <algorithm>

#include "resilience/home/takeover.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

/// After this the client is told to ask again, so that it knows that nothing was done.
constexpr Duration kLongestWait = milliseconds(500);
constexpr Duration kRetryParkedEvery = milliseconds(5);
constexpr Duration kIdleAdvanceEvery = milliseconds(50);
constexpr std::size_t kMostParked = 65536;
constexpr std::size_t kMostParkedBytes = 2 * kMaxValueBytes;

Error kept_waiting() {
  return {Errc::kPeerLost,
          "unavailable: the key's node is waiting for another node, for etcd, or for the value's "
          "repair"};
}

Lines make_lines(Site& site) {
  Lines lines;
  for (unsigned role = 0; role < site.charter().roles.size(); ++role) {
    lines.push_back(std::make_unique<Line>(site, role));
  }
  return lines;
}

}  // namespace

Shard::Shard(Site& site, rocketnet::Region region, const NodeFacts& facts)
    : site_(site),
      lines_(make_lines(site)),
      table_(std::move(region), facts, site.charter()),
      journal_(site, table_, lines_),
      clerk_(site, table_, journal_),
      writer_(table_, journal_),
      repairer_(site, lines_, table_, journal_, writer_) {
  tend(Clock::now());
  site.scheduler.spawn(begin());
}

Task<> Shard::begin() {
  const Result<void> done = co_await take_over(site_, table_, journal_, clerk_);
  if (!done) {
    rocketnet::log(rocketnet::LogLevel::kError,
                   done.error().within("cannot take the role over; stop this node").message());
    co_return;
  }
  taken_over_ = true;
  repairer_.start();
  co_await expire_for_ever();
}

Error Shard::why_not_serving() const {
  if (stopping_) return {Errc::kPeerLost, "unavailable: the key's node is stopping"};
  if (!taken_over_ || Clock::now() < site_.standing->serve_from) {
    return {Errc::kPeerLost, "unavailable: the key's node is still taking over"};
  }
  return {Errc::kPeerLost,
          "unavailable: the key's node has lost touch with etcd; check that etcd is running"};
}

Shard::Turn Shard::refuse(const Request& request, const Error& error) {
  request.asker.refuse(error);
  return Turn::kDone;
}

void Shard::operate(Asker asker, const Message& message, Bytes key, Bytes value) {
  ++table_.counts.requests;
  Request request{std::move(asker), message, text_of(key), value, Clock::now()};
  if (attempt(request, request.arrived) == Turn::kDone) return;
  if (parked_.size() >= kMostParked || parked_bytes_ + value.size() > kMostParkedBytes) {
    refuse(request, kept_waiting());
    return;
  }
  std::vector<std::byte> storage(key.begin(), key.end());
  storage.insert(storage.end(), value.begin(), value.end());
  request.key = text_of(Bytes(storage).first(key.size()));
  request.value = Bytes(storage).subspan(key.size());
  parked_bytes_ += storage.size();
  parked_.push_back({std::move(request), std::move(storage)});
}

void Shard::retry_parked(Time now) {
  retry_at_ = now + kRetryParkedEvery;
  std::erase_if(parked_, [&](Parked& parked) {
    if (attempt(parked.request, Clock::now()) == Turn::kWait) {
      if (now - parked.request.arrived < kLongestWait + 4 * Duration(table_.facts().grace_ns))
        return false;
      refuse(parked.request, kept_waiting());
    }
    parked_bytes_ -= parked.storage.size();
    return true;
  });
}

void Shard::tend(Time now) {
  for (unsigned role = 0; role < lines_.size(); ++role) {
    if (role != site_.role) lines_[role]->tend(now);
  }
}

Time Shard::advance(Time now) {
  bool stirred = taken_over_ && writer_.commit();
  stirred = table_.recycle(now) || stirred;
  stirred = repairer_.progressed() || stirred;
  if (taken_over_) clerk_.tend(now);
  if (!parked_.empty() && (stirred || now >= retry_at_)) retry_parked(now);
  if (journal_.pump(now)) return now;
  if (parked_.empty()) return now + kIdleAdvanceEvery;
  return std::min(retry_at_, table_.recycle_at());
}

void Shard::report(NodeStatus& status) {
  status.statistics = table_.measure();
  for (const auto& [scheme, group] : table_.groups()) {
    auto row = std::ranges::find(status.schemes, scheme_of(scheme), &SchemeStatus::scheme);
    if (row == status.schemes.end() && group.tally.keys == 0) continue;
    if (row == status.schemes.end()) row = status.schemes.insert(row, {scheme_of(scheme)});
    for (const auto count : kSchemeCounts) (*row).*count += group.tally.*count;
  }
  for (SchemeStatus& row : status.schemes) {
    for (unsigned position = 0; position < row.scheme.extra; ++position) {
      const Line& line = journal_.line(position);
      const bool reliable =
          journal_.whole(position) && line.up() && site_.standing->is_present(line.holder().holder);
      row.tolerance += reliable ? 1 : 0;
    }
    if (row.unrestored_keys > 0 && row.tolerance > 0) --row.tolerance;
    row.wiped_homes = clerk_.wiped() >> row.scheme.extra & 1;
  }
  if (!taken_over_ || Clock::now() < site_.standing->serve_from) {
    status.state = NodeState::kRecovering;
  } else if (table_.unrestored() > 0) {
    status.state = NodeState::kRepairing;
  }
}

}  // namespace nessie::internal
