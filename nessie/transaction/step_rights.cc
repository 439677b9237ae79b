#include "transaction/step_rights.h"

#include "format/meganode_id.h"
#include "format/table_records.h"
#include "security/credential.h"

namespace nessie::internal {
namespace {

/// Whether it puts an absent table's record, with the one meganode that its version stands for.
bool is_creation(const TransactionStep& step, std::string_view table) {
  TableRecord fresh;
  fresh.meganodes.push_back({first_meganode_id(table, step.head.version), {}});
  return step.head.conditional != 0 && step.head.expected == kNoVersion &&
         step.value == fresh.encode();
}

/// Checks one transaction. A client makes and drops tables whole, and only homes reshape them.
class StepChecker {
 public:
  StepChecker(const Rights& rights, std::string_view peer) : rights_(rights), peer_(peer) {}

  Result<void> check(const TransactionStep& step) {
    if (!is_table_key(step.key)) {
      return rights_.check(step.head.writes() ? Right::kWrite : Right::kRead, step.key, peer_);
    }
    const std::optional<TableKeyKind> kind = table_key_kind(step.key);
    if (kind == TableKeyKind::kTable) return check_table(step, step.key.substr(kTableKindBytes));
    if (step.head.moves()) return reshaping();
    if (kind == TableKeyKind::kEntry || (kind == TableKeyKind::kMeganode && step.head.erases())) {
      return {};
    }
    if (kind != TableKeyKind::kMeganode || !step.head.puts()) return reshaping();
    meganodes_.emplace(meganode_of(step.key), step.value);
    return {};
  }

  /// The records of meganodes that are put must be just those of the tables that are made.
  [[nodiscard]] Result<void> finish() const {
    return meganodes_ == expected_ ? Result<void>() : reshaping();
  }

 private:
  Result<void> check_table(const TransactionStep& step, std::string_view table) {
    if (!step.head.writes()) return check_any_right(rights_, table, peer_);
    if (step.head.erases()) {
      return rights_.check(Right::kAdmin, table, peer_).and_then([&] {
        return rights_.check(Right::kWrite, table, peer_);
      });
    }
    if (auto allowed = rights_.check(Right::kWrite, table, peer_); !allowed) return allowed;
    if (!is_creation(step, table)) return reshaping();
    expected_.emplace(first_meganode_id(table, step.head.version),
                      MeganodeRecord{table, {}, std::nullopt}.encode());
    return {};
  }

  [[nodiscard]] Result<void> reshaping() const {
    return fail(rights_.deny_unless_root("changing where a table's keys lie", peer_));
  }

  const Rights& rights_;
  std::string_view peer_;
  std::multimap<MeganodeId, std::string> meganodes_;
  std::multimap<MeganodeId, std::string> expected_;
};

}  // namespace

Result<void> check_steps(std::span<const TransactionStep> steps, const Rights& rights,
                         std::string_view peer) {
  StepChecker checker(rights, peer);
  for (const TransactionStep& step : steps) {
    if (Result<void> allowed = checker.check(step); !allowed) return allowed;
  }
  return checker.finish();
}

Result<void> check_meganode_steps(std::string_view table, const TransactionStep* record,
                                  std::span<const TransactionStep> entries, const Rights& rights) {
  const bool drops = record != nullptr && record->head.erases();
  Result<void> allowed;
  if (drops) allowed = rights.check(Right::kAdmin, table);
  if (allowed && record != nullptr) allowed = rights.check(Right::kWrite, table);
  for (const TransactionStep& step : entries) {
    if (!allowed) break;
    // A drop checks that the meganode is empty, which shows nothing of any entry.
    if (drops && step.head.checks_range() && step.head.version == 0) continue;
    allowed = rights.check(step.head.writes() ? Right::kWrite : Right::kRead, table);
  }
  return allowed;
}

std::string encode_part_rights(const std::optional<Rights>& rights) {
  return rights ? rocketnet::internal::encode_terms(rights->terms()).value_or("?") : "";
}

std::optional<Rights> decode_part_rights(std::string_view encoded) {
  if (encoded.empty()) return std::nullopt;
  return Rights(rocketnet::internal::decode_terms(encoded).value_or(rocketnet::Terms()));
}

}  // namespace nessie::internal
