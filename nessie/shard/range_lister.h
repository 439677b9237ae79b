#pragma once

#include <optional>
#include <vector>

#include "protocol/table.h"
#include "shard/hash_index.h"
#include "shard/ownership.h"
#include "shard/tree_cursor.h"

namespace nessie::internal {

/// Makes a home's replies to `RangeRequest`s, from what the shard's readers would see.
class RangeLister {
 public:
  /// Both must outlive it.
  RangeLister(HashIndex& index, Ownership& ownership) : index_(index), ownership_(ownership) {}

  /// The caller has checked the meganode. Gives nothing if the range's first key has to be waited
  /// for; a later one that does ends the page. Errors: kLost, likewise only for the first key.
  [[nodiscard]] Result<std::optional<RangeRequest::Reply>> list(const RangeRequest& request,
                                                                const Bounds& bounds);
  /// Of the last reply.
  [[nodiscard]] Bytes body() const { return Bytes(buffer_).first(used_); }

 private:
  enum class Verdict : std::uint8_t { kList, kSkip, kWait, kLost };

  [[nodiscard]] Verdict judge_held(ItemId id, const RangeRequest& request);
  void restore_ahead(TreeCursor& at, std::uint32_t count);
  [[nodiscard]] std::byte* extend(std::size_t bytes);
  void end_before(std::string_view key, bool reverse, RangeRequest::Reply& reply);

  HashIndex& index_;
  Ownership& ownership_;
  StoredRange range_;
  std::vector<std::byte> buffer_;
  std::size_t used_ = 0;
};

}  // namespace nessie::internal
