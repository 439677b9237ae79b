#include "format/table_records.h"

#include <algorithm>

namespace nessie::internal {
namespace {

void append_counted(std::string& value, std::string_view text) {
  value.append(text_of(encode(static_cast<std::uint16_t>(text.size())))).append(text);
}

std::optional<std::string_view> take_counted(Bytes& rest, std::size_t limit) {
  const auto bytes = take<std::uint16_t>(rest);
  if (!bytes || *bytes > std::min(limit, rest.size())) return std::nullopt;
  return text_of(std::exchange(rest, rest.subspan(*bytes)).first(*bytes));
}

Error malformed_table_record() { return {Errc::kProtocol, "a table's record is malformed"}; }

Result<void> take_table_format(Bytes& rest) {
  const auto version = take<std::uint32_t>(rest);
  if (version == kTableFormatVersion) return {};
  if (version.value_or(0) == 0) return fail(malformed_table_record());
  return fail(Errc::kUnsupported, "the table was written by a later version of Nessie; upgrade");
}

}  // namespace

std::size_t TableRecord::find(std::string_view key) const {
  const auto after = std::partition_point(meganodes.begin() + 1, meganodes.end(),
                                          [key](const Meganode& one) { return one.low <= key; });
  return static_cast<std::size_t>(after - meganodes.begin()) - 1;
}

std::optional<std::string_view> TableRecord::high_of(std::size_t position) const {
  if (position + 1 == meganodes.size()) return std::nullopt;
  return meganodes[position + 1].low;
}

std::string TableRecord::encode() const {
  std::string value(text_of(internal::encode(kTableFormatVersion)));
  for (const Meganode& meganode : meganodes) {
    value.append(text_of(internal::encode(meganode.id)));
    append_counted(value, meganode.low);
  }
  return value;
}

Result<TableRecord> TableRecord::decode(std::string_view value) {
  Bytes rest = bytes_of(value);
  if (const Result<void> known = take_table_format(rest); !known) return fail(known.error());
  TableRecord record;
  do {
    const auto id = take<MeganodeId>(rest);
    const auto low = id ? take_counted(rest, kMaxTableKeyBytes) : std::nullopt;
    if (!low || (record.meganodes.empty() ? !low->empty() : *low <= record.meganodes.back().low)) {
      return fail(malformed_table_record());
    }
    record.meganodes.push_back({*id, std::string(*low)});
  } while (!rest.empty());
  return record;
}

std::string MeganodeRecord::encode() const {
  std::string value(text_of(internal::encode(kTableFormatVersion)));
  append_counted(value, table);
  append_counted(value, low);
  if (high) append_counted(value, *high);
  return value;
}

Result<MeganodeRecord> MeganodeRecord::decode(std::string_view value) {
  Bytes rest = bytes_of(value);
  if (const Result<void> known = take_table_format(rest); !known) return fail(known.error());
  const auto table = take_counted(rest, kMaxTableNameBytes);
  const auto low = table ? take_counted(rest, kMaxTableKeyBytes) : std::nullopt;
  if (!low) return fail(malformed_table_record());
  if (rest.empty()) return MeganodeRecord{*table, *low, std::nullopt};
  const auto high = take_counted(rest, kMaxTableKeyBytes);
  if (!high || *high <= *low || !rest.empty()) return fail(malformed_table_record());
  return MeganodeRecord{*table, *low, high};
}

}  // namespace nessie::internal
