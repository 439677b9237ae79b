// Commands on the whole store. They use the client's blocking calls, so they run on the background
// thread, a page of the index at a time, and take turns there. Inside MULTI they see that
// transaction's writes, but it does not conflict with the keys that others add or erase meanwhile.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "format/shard_map.h"
#include "resp/command_transaction.h"
#include "resp/commands.h"
#include "resp/glob.h"

namespace nessie::internal::redis {
namespace {

constexpr std::size_t kMaxPageSlots = 65536;
/// Matching takes up to the pattern's length for each byte of each key.
constexpr std::size_t kMaxPattern = 4 * kKiB;
constexpr std::string_view kPatternTooLong = "ERR the pattern is over the limit of 4 KiB";

/// A pass through the index.
struct Scan {
  std::uint64_t cursor = 0;
  std::string_view pattern = "*";
  bool erases = false;  ///< Instead of collecting them.
  std::size_t seen = 0;
  std::vector<std::string> keys{};
  std::optional<Error> error{};

  void take_page(Client& client, const rocketnet::Rights& rights, std::size_t slots) {
    auto page = client.scan(cursor, slots);
    if (!page) {
      error = page.error();
      return;
    }
    cursor = page->cursor;
    seen += page->keys.size();
    if (erases) return erase(client, page->keys);
    for (std::string& key : page->keys) {
      if (rights.allows(rocketnet::Right::kRead, key) && resp::glob_matches(pattern, key)) {
        keys.push_back(std::move(key));
      }
    }
  }

  void erase(Client& client, const std::vector<std::string>& page_keys) {
    std::vector<Operation> batch;
    for (const std::string& key : page_keys) batch.push_back(Operation::erase(key));
    client.run(batch);
    for (const Operation& operation : batch) {
      if (!operation.result && !is_absent(operation.result)) error = operation.result.error();
    }
  }
};

/// Scans until it has seen `count` keys, looked at `max_slots`, or come to the end.
/// Gives false if the store failed, which has been answered.
Task<bool> continue_scan(RedisHandler& handler, Scan& scan, std::size_t count = SIZE_MAX,
                         std::size_t max_slots = SIZE_MAX) {
  std::size_t slots = std::min(count, kMaxPageSlots);
  const rocketnet::Rights rights = handler.connection().rights();
  const auto work = [&] { scan.take_page(handler.backend().client(), rights, slots); };
  do {
    co_await handler.run_in_background(std::ref(work));
    max_slots -= std::min(slots, max_slots);
    slots = std::min((scan.seen == 0 ? 8 : 2) * slots, kMaxPageSlots);
  } while (!scan.error && scan.cursor != 0 && scan.seen < count && max_slots > 0 &&
           (scan.erases || handler.transaction != nullptr || !handler.closed()));
  if (scan.error) handler.reply_failure(*scan.error);
  co_return !scan.error;
}

void drop_repeats(std::vector<std::string>& keys) {
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
}

/// Takes out the keys that the transaction has erased. Those that it has put join the last page.
void apply_writes(TransactionState& state, Scan& scan) {
  std::erase_if(scan.keys, [&](const std::string& name) {
    const TransactionKey* const key = state.find(name);
    return key != nullptr && key->written && (scan.cursor == 0 || !key->present());
  });
  if (scan.cursor != 0) return;
  for (const TransactionKey& key : state.keys()) {
    if (key.written && key.present() && resp::glob_matches(scan.pattern, key.name)) {
      scan.keys.push_back(key.name);
    }
  }
}

void reply_keys(resp::Writer reply, const std::vector<std::string>& keys) {
  reply.array(keys.size());
  for (const std::string& key : keys) reply.bulk(key);
}

Task<> run_scan(RedisHandler& handler, Words words) {
  constexpr std::size_t kMaxSlotsPerCall = 16 * kMaxPageSlots;
  Scan scan;
  const auto parsed = std::from_chars(words[1].begin(), words[1].end(), scan.cursor);
  if (parsed.ec != std::errc() || parsed.ptr != words[1].end()) {
    co_return handler.refuse("ERR invalid cursor");
  }
  std::optional<std::int64_t> count = 10;
  bool wants_strings = true;
  for (std::size_t i = 2; i < words.size(); i += 2) {
    const std::string_view option = i + 1 < words.size() ? words[i] : "";
    if (is_word(option, "match")) {
      scan.pattern = words[i + 1];
    } else if (is_word(option, "type")) {
      wants_strings = is_word(words[i + 1], "string");
    } else if (is_word(option, "count")) {
      count = parse_integer(words[i + 1]);
      if (!count) co_return handler.refuse(resp::kNotAnInteger);
      if (*count < 1) co_return handler.refuse(resp::kSyntaxError);
    } else {
      co_return handler.refuse(resp::kSyntaxError);
    }
  }
  if (scan.pattern.size() > kMaxPattern) co_return handler.refuse(kPatternTooLong);
  if (wants_strings) {
    const bool done = co_await continue_scan(handler, scan, *count, kMaxSlotsPerCall);
    if (!done) co_return;
    if (handler.transaction != nullptr) apply_writes(handler.transaction->state(), scan);
  }
  reply_keys(handler.reply().array(2).bulk(std::to_string(wants_strings ? scan.cursor : 0)),
             scan.keys);
}

Task<> run_keys(RedisHandler& handler, Words words) {
  if (words[1].size() > kMaxPattern) co_return handler.refuse(kPatternTooLong);
  Scan scan{.pattern = words[1]};
  const bool done = co_await continue_scan(handler, scan);
  if (!done) co_return;
  if (handler.transaction != nullptr) apply_writes(handler.transaction->state(), scan);
  const auto work = [&] { drop_repeats(scan.keys); };
  co_await handler.run_in_background(std::ref(work));
  reply_keys(handler.reply(), scan.keys);
}

/// Lost keys are in no scan, but after a flush they too must read as absent.
Result<void> accept_any_loss(Client& client) {
  const auto has_losses = [](const NodeStatus& node) {
    const auto wiped = [](const SchemeStatus& scheme) { return scheme.wiped_homes > 0; };
    return std::ranges::any_of(node.schemes, wiped) ||
           (node.statistics && node.statistics->lost_keys + node.statistics->wiped > 0);
  };
  return std::ranges::any_of(client.status(), has_losses) ? client.accept_loss() : Result<void>();
}

/// A store with more keys than a transaction may have makes it fail.
Task<> flush_within(RedisHandler& handler, TransactionState& state) {
  Scan scan;
  do {
    scan.keys.clear();
    scan.seen = 0;
    const bool done = co_await continue_scan(handler, scan, kMaxPageSlots);
    if (!done) co_return;
    for (const std::string& key : scan.keys) state.erase_unread(key);
  } while (scan.cursor != 0 && !state.failure());
  for (const TransactionKey& key : state.keys()) {
    if (key.present()) state.erase_unread(key.name);
  }
  handler.reply().ok();
}

Task<> run_flush(RedisHandler& handler, Words words) {
  if (words.size() > 2 ||
      (words.size() == 2 && !is_word(words[1], "sync") && !is_word(words[1], "async"))) {
    co_return handler.refuse(resp::kSyntaxError);
  }
  if (handler.transaction != nullptr) {
    co_await flush_within(handler, handler.transaction->state());
    co_return;
  }
  Scan scan{.erases = true};
  const bool done = co_await continue_scan(handler, scan);
  if (!done) co_return;
  Result<void> accepted;
  const auto accept = [&] { accepted = accept_any_loss(handler.backend().client()); };
  co_await handler.run_in_background(std::ref(accept));
  if (!accepted) co_return handler.reply_failure(accepted.error());
  handler.reply().ok();
}

/// The sum over the nodes that answer.
struct Totals {
  NodeStatistics sum{};
  std::size_t nodes = 0;
  std::size_t nodes_up = 0;
  std::optional<Error> error{};
};

Totals add_up(const std::vector<NodeStatus>& nodes) {
  Totals totals{.nodes = nodes.size()};
  for (const NodeStatus& node : nodes) {
    if (!node.statistics) {
      totals.error = node.statistics.error().within(node.address);
      continue;
    }
    ++totals.nodes_up;
    add_statistics(totals.sum, *node.statistics);
  }
  return totals;
}

/// Changes the count by the keys that the transaction has added and erased.
void count_writes(Client& client, TransactionState& state, Totals& totals) {
  std::vector<Operation> looks;
  for (const TransactionKey& key : state.keys()) {
    if (key.written) looks.push_back(Operation::inspect(key.name));
    if (key.written && key.present()) ++totals.sum.keys;
  }
  client.run(looks);
  for (const Operation& look : looks) {
    if (look.result && totals.sum.keys > 0) --totals.sum.keys;
    if (!look.result && !is_absent(look.result)) totals.error = look.result.error();
  }
}

Task<> run_dbsize(RedisHandler& handler, Words /*words*/) {
  Totals totals;
  const auto work = [&, now = Clock::now()] {
    totals = add_up(handler.backend().statuses(now));
    if (handler.transaction == nullptr) return;
    count_writes(handler.backend().client(), handler.transaction->state(), totals);
  };
  co_await handler.run_in_background(std::ref(work));
  if (totals.error) co_return handler.reply_failure(*totals.error);
  handler.reply().integer(static_cast<std::int64_t>(totals.sum.keys));
}

std::vector<resp::InfoSection> sections_of(const Totals& totals) {
  using std::to_string;
  const NodeStatistics& sum = totals.sum;
  resp::Fields keyspace;
  if (sum.keys > 0) keyspace.emplace_back("db0", fmt::format("keys={}", sum.keys));
  return {
      {"Stats",
       {{"expired_keys", to_string(sum.expired)}, {"evicted_keys", to_string(sum.evicted)}}},
      {"Memory",
       {{"used_memory", to_string(sum.used_bytes)}, {"maxmemory", to_string(sum.memory_bytes)}}},
      {"Nessie", {{"nodes", to_string(totals.nodes)}, {"nodes_up", to_string(totals.nodes_up)}}},
      {"Keyspace", std::move(keyspace)}};
}

Task<> run_info(RedisHandler& handler, Words words) {
  if (!handler.connection().rights().allows_statistics()) {
    co_return handler.connection().reply_info(words, {});
  }
  Totals totals;
  const auto work = [&, now = Clock::now()] {
    totals = add_up(handler.backend().recent_statuses(now));
  };
  co_await handler.run_in_background(std::ref(work));
  handler.connection().reply_info(words, sections_of(totals));
}

}  // namespace

std::span<const Command> keyspace_commands() {
  static constexpr Command kCommands[] = {
      {{"scan", -2, kReads}, run_scan},       {{"keys", 2, kReads}, run_keys},
      {{"dbsize", 1, kReads}, run_dbsize},    {{"flushdb", -1, kWrites}, run_flush},
      {{"flushall", -1, kWrites}, run_flush}, {{"info", -1}, run_info}};
  return kCommands;
}

}  // namespace nessie::internal::redis
