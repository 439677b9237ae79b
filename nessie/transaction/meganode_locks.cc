#include "transaction/meganode_locks.h"

#include <algorithm>
#include <utility>

namespace nessie::internal {

void MeganodeLocks::Claim::add_range(Interval range) {
  Interval* const last = ranges_.empty() ? nullptr : &ranges_.back();
  if (last == nullptr || (last->high && *last->high < range.low)) {
    ranges_.push_back(range);
  } else if (last->high && (!range.high || *last->high < *range.high)) {
    last->high = range.high;
  }
}

bool MeganodeLocks::Claim::guards(std::string_view key) const {
  const auto after = std::ranges::upper_bound(ranges_, key, {}, &Interval::low);
  if (after == ranges_.begin()) return false;
  const Interval& range = *std::prev(after);
  return !range.high || key < *range.high;
}

// It searches the longer list, so a small part pays little for meeting a large one.
bool MeganodeLocks::Claim::guards_any(const std::vector<std::string_view>& keys) const {
  if (keys.size() <= ranges_.size()) {
    return std::ranges::any_of(keys, [this](std::string_view key) { return guards(key); });
  }
  return std::ranges::any_of(ranges_, [&keys](const Interval& range) {
    const auto first = std::ranges::lower_bound(keys, range.low);
    return first != keys.end() && (!range.high || *first < *range.high);
  });
}

bool MeganodeLocks::Claim::must_follow(const Claim& earlier) const {
  return whole_ || earlier.whole_ || (earlier.wanted_by_writer_ && is_wide()) ||
         guards_any(earlier.written_) || earlier.guards_any(written_);
}

void MeganodeLocks::add(MeganodeId id, Claim& claim) {
  claim.ticket_ = ++last_ticket_;
  Line& line = lines_[id];
  line.all.emplace_hint(line.all.end(), claim.ticket_, &claim);
  if (!claim.is_wide()) return;
  line.wide.emplace_hint(line.wide.end(), claim.ticket_, &claim);
  ++wide_claims_;
}

bool MeganodeLocks::try_grant(MeganodeId id, Claim& claim) {
  if (claim.granted_) return true;
  const Line& line = lines_.at(id);
  const Claims& rivals = claim.is_wide() ? line.all : line.wide;
  for (auto at = rivals.lower_bound(claim.blocker_);
       at != rivals.end() && at->first < claim.ticket_; ++at) {
    if (at->first != claim.blocker_ && !claim.must_follow(*at->second)) continue;
    claim.blocker_ = at->first;
    return false;
  }
  claim.granted_ = !writers_turn_ || !claim.is_wide();
  return claim.granted_;
}

void MeganodeLocks::remove(MeganodeId id, const Claim& claim) {
  Line& line = lines_.at(id);
  line.all.erase(claim.ticket_);
  wide_claims_ -= line.wide.erase(claim.ticket_);
  writers_turn_ = writers_turn_ || claim.wanted_by_writer_;
  if (line.all.empty()) lines_.erase(id);
}

bool MeganodeLocks::is_guarded(std::string_view key) {
  if (table_key_kind(key) != TableKeyKind::kEntry) return false;
  const auto line = lines_.find(meganode_of(key));
  if (line == lines_.end()) return false;
  for (const auto& [ticket, claim] : line->second.wide) {
    if (!claim->granted_ || !(claim->whole_ || claim->guards(user_key_of(key)))) continue;
    claim->wanted_by_writer_ = true;
    return true;
  }
  return false;
}

bool MeganodeLocks::end_writers_turn() { return std::exchange(writers_turn_, false); }

bool MeganodeLocks::has_writers(MeganodeId id) const {
  const auto line = lines_.find(id);
  return line != lines_.end() && std::ranges::any_of(line->second.all, [](const auto& ticketed) {
           return ticketed.second->whole_ || !ticketed.second->written_.empty();
         });
}

}  // namespace nessie::internal
