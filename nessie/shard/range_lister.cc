#include "shard/range_lister.h"

#include <algorithm>

namespace nessie::internal {

Result<std::optional<RangeRequest::Reply>> RangeLister::list(const RangeRequest& request,
                                                             const Bounds& bounds) {
  const bool reverse = (request.flags & RangeRequest::kReverse) != 0;
  const bool keys_only = (request.flags & RangeRequest::kKeysOnly) != 0;
  const bool names = (request.flags & RangeRequest::kTableNames) != 0;
  const std::size_t prefix_bytes = names ? kTableKindBytes : kEntryPrefixBytes;
  const std::size_t max_bytes = std::min(request.max_bytes, RangeRequest::kMaxBytes);
  names ? range_.assign(table_key_prefix(TableKeyKind::kTable), bounds)
        : range_.assign(request.meganode, bounds);
  RangeRequest::Reply reply;
  // No key has this hash but by chance, so it asks whether any that is unknown may be lost.
  if (names && ownership_.may_have_lost(index_.hash_of(kTablePrefix))) reply.lost = 1;
  used_ = 0;
  std::uint32_t met = 0;
  std::uint32_t room = std::max(request.max_entries, 1U);
  for (TreeCursor at(index_, range_.low, range_.high, reverse); at.valid(); at.next(), ++met) {
    const Slot word = at.word();
    const std::string_view key = at.key().substr(std::min(prefix_bytes, at.key().size()));
    Verdict verdict = word.empty() ? Verdict::kSkip : Verdict::kList;
    if (room == 0 || met == RangeRequest::kMaxEntries) {
      verdict = Verdict::kWait;
    } else if (word.held()) [[unlikely]] {
      verdict = judge_held(at.item(), request);
    }
    if (verdict == Verdict::kLost && (request.flags & RangeRequest::kSkipLost) != 0) {
      ++reply.lost;
      continue;
    }
    if (verdict == Verdict::kSkip) continue;
    if (verdict != Verdict::kList) {
      if (met == 0 && verdict == Verdict::kLost) return fail(value_lost());
      if (met == 0) {
        restore_ahead(at, room);
        return std::nullopt;
      }
      end_before(key, reverse, reply);
      break;
    }

    const CellAddress place = word.held() ? index_.item(at.item()).place : word.place();
    const EntryHeader& header = index_.header(place);
    if (header.expired()) continue;
    TableEntry entry{key, keys_only ? "" : text_of(index_.value(place)), header.expiry(),
                     header.version};
    if (used_ + listed_bytes(entry) > max_bytes) {
      if (used_ > 0) {
        end_before(key, reverse, reply);
        break;
      }
      room = 1;
      reply.value_left_out = entry.value.size() > RangeRequest::kMaxBytes ? 1 : 0;
      if (reply.value_left_out != 0) entry.value = {};
    }
    put_entry(extend(listed_bytes(entry)), entry);
    --room;
  }
  return reply;
}

RangeLister::Verdict RangeLister::judge_held(ItemId id, const RangeRequest& request) {
  if (id == kNoItem) return Verdict::kSkip;
  const Item& item = index_.item(id);
  if (item.busy) return Verdict::kWait;
  if (index_.header(item.place).expired()) return Verdict::kSkip;
  if ((request.flags & RangeRequest::kKeysOnly) != 0) return Verdict::kList;
  return item.state == Item::State::kLost ? Verdict::kLost : Verdict::kWait;
}

/// A scan that asked for one value at a time would wait for another node at every key.
void RangeLister::restore_ahead(TreeCursor& at, std::uint32_t count) {
  if (index_.unrestored() == 0) return;
  for (count = std::min(count, RangeRequest::kMaxEntries); count > 0 && at.valid();
       --count, at.next()) {
    const ItemId id = at.word().held() ? at.item() : kNoItem;
    if (id != kNoItem && index_.item(id).state == Item::State::kUnrestored) {
      ownership_.restore_first(id);
    }
  }
}

std::byte* RangeLister::extend(std::size_t bytes) {
  if (used_ + bytes > buffer_.size()) buffer_.resize(used_ + bytes + 16 * kKiB);
  return buffer_.data() + std::exchange(used_, used_ + bytes);
}

/// In reverse, the rest goes up to the least key above `key`, which is that and a zero.
void RangeLister::end_before(std::string_view key, bool reverse, RangeRequest::Reply& reply) {
  put_bytes(extend(key.size()), bytes_of(key));
  if (reverse) *extend(1) = std::byte{0};
  reply.boundary_bytes = static_cast<std::uint16_t>(key.size() + (reverse ? 1 : 0));
  reply.more = 1;
}

}  // namespace nessie::internal
