#include "client/transaction_routes.h"

#include <algorithm>

namespace nessie::internal {

void TransactionRoutes::add(const TransactionKey& key, bool puts) {
  Route& route = tables_[NamedKey::of(key.name).table];
  route.puts = route.puts || puts;
  if (puts && !route.scheme) route.scheme = key.scheme_asked_for();
}

Task<Result<void>> TransactionRoutes::look_up(TableRunner& runner, Time deadline) {
  for (auto& [name, route] : tables_) {
    const Result<TableRef> table = co_await runner.look_up(name, deadline);
    if (!table) co_return fail(table.error());
    route.table = *table;
  }
  co_return Result<void>();
}

void TransactionRoutes::begin(Context& context) {
  record_steps_.clear();
  for (auto& [name, route] : tables_) {
    route.used.clear();
    if (route.table) continue;
    if (route.puts) {
      route.created = append_table_creation(record_steps_, context, name, route.scheme);
    } else {
      TransactionStep{{.conditional = 1}, table_record_key(name), {}}.append_to(record_steps_);
    }
  }
}

std::optional<std::string_view> TransactionRoutes::stored_key(const TransactionKey& key) {
  const NamedKey named = NamedKey::of(key.name);
  Route& route = tables_.at(named.table);
  if (!route.table && !route.puts) return std::nullopt;
  const MeganodeId id =
      route.table ? route.table->id_of(route.table->record.find(named.key)) : route.created;
  if (route.used.empty() || route.used.back() != id) route.used.push_back(id);
  set_entry_key(key_, id, named.key);
  return key_;
}

// The meganodes may be others than those from which the range was read. A move keeps versions.
bool TransactionRoutes::append_checks(std::string& steps, const RangeRead& range) {
  Route& route = tables_.at(range.table);
  if (!route.table) return range.entries.empty();
  const KnownTable& table = *route.table;
  const Bounds bounds{range.low, range.high};
  const std::size_t first = table.first_of(bounds, false);
  std::vector<RangeDigest> digests(table.first_of(bounds, true) + 1 - first);
  std::string_view keys = range.keys;
  for (const RangeRead::Entry& entry : range.entries) {
    const std::size_t position =
        digests.size() == 1 ? first : table.record.find(keys.substr(0, entry.key_bytes));
    // Only a faulty node gives a key that is outside the range.
    if (position - first >= digests.size()) return false;
    digests[position - first].add(entry.version);
    keys.remove_prefix(entry.key_bytes);
  }
  for (std::size_t i = 0; i < digests.size(); ++i) {
    const Bounds part = table.clip(bounds, first + i);
    route.used.push_back(table.id_of(first + i));
    append_range_check(steps, route.used.back(), part.from, part.to, digests[i]);
  }
  return true;
}

Task<Result<bool>> TransactionRoutes::follow(TableRunner& runner, Errc why, Time deadline) {
  const bool moved = why == meganode_moved().code();
  if (tables_.empty() || (!moved && why != Errc::kExists)) co_return false;
  bool changed = false;
  for (auto& [name, route] : tables_) {
    // Only the record of a table that was absent is a condition.
    if (!moved && route.table) continue;
    const Result<TableRef> fresh = co_await runner.refresh(name, deadline);
    if (!fresh) co_return fail(fresh.error());
    const auto version_of = [](const TableRef& table) {
      return table ? table->entry.version : kNoVersion;
    };
    changed = changed || version_of(*fresh) != version_of(route.table);
    route.table = *fresh;
  }
  if (changed || !moved) co_return changed;
  const Result<void> repaired = co_await repair(runner, deadline);
  co_return repaired.map([] { return true; });
}

/// The refusal does not say which meganode disagrees with its table's record.
Task<Result<void>> TransactionRoutes::repair(TableRunner& runner, Time deadline) {
  for (auto& [name, route] : tables_) {
    if (!route.table) continue;
    std::ranges::sort(route.used);
    route.used.erase(std::unique(route.used.begin(), route.used.end()), route.used.end());
    for (const MeganodeId id : route.used) {
      const Result<void> followed =
          co_await runner.follow_move(name, route.table->entry.version, id, deadline);
      if (!followed) co_return followed;
    }
  }
  co_return Result<void>();
}

}  // namespace nessie::internal
