#include "resp/command_rights.h"

#include <algorithm>
#include <array>

namespace nessie::internal::redis {
namespace {

using rocketnet::Right;
using rocketnet::Rights;

/// Whether a command that writes shows or copies nothing of the value at `words[at]`. One that is
/// not listed here is taken to do so.
bool ignores_value(std::string_view name, Words words, std::size_t at) {
  constexpr std::array<std::string_view, 12> kOnlyWrite{
      "setex",  "psetex", "setnx",   "mset",     "msetnx",    "del",
      "unlink", "expire", "pexpire", "expireat", "pexpireat", "persist"};
  if (name == "set") {
    return std::ranges::none_of(words.subspan(3), [](auto word) { return is_word(word, "get"); });
  }
  if (name == "rename" || name == "renamenx" || name == "copy") return at == 2;
  return std::ranges::find(kOnlyWrite, name) != kOnlyWrite.end();
}

std::optional<MissingRight> missing_for_store(const Rights& rights, std::string_view name) {
  if (name == "scan" || name == "keys") {
    if (rights.allows_any_with(Right::kRead, "")) return std::nullopt;
    return MissingRight{Right::kRead, "*"};
  }
  if (name == "dbsize") {
    if (rights.allows_statistics()) return std::nullopt;
    return MissingRight{Right::kRead, rocketnet::kStatisticsName};
  }
  for (const Right right : {Right::kWrite, Right::kAdmin, Right::kRead}) {
    if (!rights.allows_everything(right)) return MissingRight{right, "*"};
  }
  return std::nullopt;
}

}  // namespace

std::optional<MissingRight> find_missing_right(const Rights& rights, const Command& command,
                                               Words words) {
  const resp::CommandSpec& spec = command.spec;
  if (spec.first_key == 0) {
    return command.uses_store() ? missing_for_store(rights, spec.name) : std::nullopt;
  }
  const bool writes = (spec.flags & resp::CommandSpec::kWrite) != 0;
  const std::size_t last = spec.last_key < 0 ? words.size() - 1 : spec.last_key;
  for (std::size_t at = spec.first_key; at <= last; at += spec.key_step) {
    const std::string_view key = words[at];
    if (writes && !rights.allows(Right::kWrite, key) && !(at == 1 && spec.name == "copy")) {
      return MissingRight{Right::kWrite, key};
    }
    if (!rights.allows(Right::kRead, key) && !(writes && ignores_value(spec.name, words, at))) {
      return MissingRight{Right::kRead, key};
    }
  }
  return std::nullopt;
}

}  // namespace nessie::internal::redis
