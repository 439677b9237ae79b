#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "format/table_key.h"

namespace nessie::internal {

/// The locks that parts have on intervals of a shard's meganodes. Claims that conflict are granted
/// in the order of their coming, so none starves, and a part adds all of its own at once, so none
/// deadlock. Two claims on one key are left to the lock on its hash.
class MeganodeLocks {
 public:
  /// Of users' keys. It borrows them.
  struct Interval {
    std::string_view low;
    std::optional<std::string_view> high;  ///< Excluded.
  };

  /// What one part needs of one meganode. Any claim keeps the meganode's record as it is.
  class Claim {
   public:
    /// These two must be called in the order of `low` and of `key`.
    void add_range(Interval range);
    void add_write(std::string_view key) { written_.push_back(key); }
    /// For a part that writes the record. It conflicts with every other claim.
    void take_whole() { whole_ = true; }
    /// For a promise of an earlier home, which had this claim along with the others' and must not
    /// wait for them.
    void inherit() { granted_ = true; }

   private:
    friend class MeganodeLocks;

    [[nodiscard]] bool is_wide() const { return whole_ || !ranges_.empty(); }
    [[nodiscard]] bool guards(std::string_view key) const;
    [[nodiscard]] bool guards_any(const std::vector<std::string_view>& keys) const;
    [[nodiscard]] bool must_follow(const Claim& earlier) const;

    std::vector<Interval> ranges_;  ///< In order, and apart.
    std::vector<std::string_view> written_;
    bool whole_ = false;
    bool granted_ = false;
    bool wanted_by_writer_ = false;  ///< A single write waits for it.
    std::uint64_t ticket_ = 0;
    std::uint64_t blocker_ = 0;  ///< The ticket that it waits for. Earlier ones are out of its way.
  };

  /// The claim must stay in place, and as it is, until it is removed.
  void add(MeganodeId id, Claim& claim);
  /// Gives whether the claim has its locks, which it then keeps.
  [[nodiscard]] bool try_grant(MeganodeId id, Claim& claim);
  void remove(MeganodeId id, const Claim& claim);

  /// Whether a write of this stored key outside a transaction has to wait.
  [[nodiscard]] bool holds_back(std::string_view key) {
    return wide_claims_ > 0 && is_guarded(key);
  }
  /// Readers of a range share it, so they could keep it locked for ever between them. Once one that
  /// a single write waited for has gone, no range is granted until this is called, just before such
  /// writes are tried again. Returns whether that was so.
  [[nodiscard]] bool end_writers_turn();

  /// Whether any part that writes in the meganode has a claim, granted or not.
  [[nodiscard]] bool has_writers(MeganodeId id) const;

 private:
  /// By ticket.
  using Claims = std::map<std::uint64_t, Claim*>;
  struct Line {
    Claims all;
    Claims wide;  ///< Only these can be in the way of a claim that has no more than keys.
  };

  [[nodiscard]] bool is_guarded(std::string_view key);

  std::unordered_map<MeganodeId, Line> lines_;
  std::uint64_t last_ticket_ = 0;
  std::size_t wide_claims_ = 0;
  bool writers_turn_ = false;
};

}  // namespace nessie::internal
