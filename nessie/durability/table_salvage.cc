#include "durability/table_salvage.h"

#include <fmt/core.h>

namespace nessie::internal {
namespace {

struct SalvagedTable {
  std::map<std::string, MeganodeId> by_low;
  SchemeCode scheme = 0;
};

// Each meganode reaches up to the next that is left, which closes any gap.
Result<void> add_table_records(const std::string& name, const SalvagedTable& salvaged,
                               const TableSalvage::Add& add) {
  const auto put = [&](const std::string& key, const std::string& value) {
    return add({key, bytes_of(value), entropy() | 1, kNever, salvaged.scheme});
  };
  TableRecord table;
  for (const auto& [low, id] : salvaged.by_low) table.meganodes.push_back({id, low});
  table.meganodes.front().low.clear();
  for (std::size_t position = 0; position < table.meganodes.size(); ++position) {
    const TableRecord::Meganode& meganode = table.meganodes[position];
    const MeganodeRecord record{name, meganode.low, table.high_of(position)};
    if (Result<void> added = put(meganode_record_key(meganode.id), record.encode()); !added) {
      return added;
    }
  }
  return put(table_record_key(name), table.encode());
}

}  // namespace

void TableSalvage::note(const KeyRecord& record) {
  const std::optional<TableKeyKind> kind = table_key_kind(record.key);
  if (kind == TableKeyKind::kTable) {
    const std::string name(record.key.substr(kTableKindBytes));
    if (record.erased) return void(tables_.erase(name));
    tables_.insert(name);
    const TableRecord table = TableRecord::decode(text_of(record.value)).value_or(TableRecord());
    for (const TableRecord::Meganode& named : table.meganodes) {
      meganodes_[named.id].accounted_for = true;
    }
  } else if (kind == TableKeyKind::kMeganode || kind == TableKeyKind::kEntry) {
    Meganode& meganode = meganodes_[meganode_of(record.key)];
    if (!record.erased) meganode.scheme = record.scheme;
    if (kind == TableKeyKind::kMeganode) {
      meganode.record = text_of(record.value);
      meganode.accounted_for = meganode.accounted_for || record.erased;
    } else if (!record.erased) {
      meganode.has_entries = true;
    }
  }
}

Result<std::vector<std::string>> TableSalvage::rebuild(const Add& add) const {
  std::map<std::string, SalvagedTable> salvaged;
  for (const auto& [id, meganode] : meganodes_) {
    const std::string own_name = fmt::format("salvaged-{:016x}", id);
    Result<MeganodeRecord> record = MeganodeRecord::decode(meganode.record);
    if (record && record->table.empty()) record->table = own_name;
    if (record ? tables_.contains(record->table)
               : meganode.accounted_for || !meganode.has_entries) {
      continue;
    }
    SalvagedTable* table = &salvaged[record ? std::string(record->table) : own_name];
    // Two begin at the same key only if one's later record is gone.
    if (!table->by_low.emplace(record ? record->low : "", id).second) {
      table = &salvaged[own_name];
      table->by_low.emplace("", id);
    }
    table->scheme = meganode.scheme;
  }
  std::vector<std::string> names;
  for (const auto& [name, table] : salvaged) {
    if (const Result<void> added = add_table_records(name, table, add); !added) {
      return fail(added.error());
    }
    names.push_back(name);
  }
  return names;
}

}  // namespace nessie::internal
