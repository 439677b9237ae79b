// How a transaction reads keys, and how one that writes nothing checks them without a node.

#include <fmt/core.h>

#include <algorithm>

#include "client/transaction_routes.h"
#include "client/transaction_runner.h"

namespace nessie::internal {
namespace {

/// A value that may not be needed is read only if it is this short.
constexpr std::size_t kMaxHintedBytes = 16 * kKiB;

/// Whether a read of the key is one-sided anyway, so that stamping an absence costs nothing.
bool reads_one_sidedly(Cluster& cluster, std::uint64_t hash) {
  const Mode mode = cluster.context().options.mode;
  if (mode != Mode::kAuto) return mode != Mode::kServer;
  const NodeConnection* const home = cluster.link(cluster.context().home_of(hash));
  return home != nullptr && home->one_sided;
}

bool lacks_stamp(const TransactionKey& key) { return key.is_checked() && key.seen == KeyStamp(); }

bool has_safeguard(Engine& engine, std::string_view name) {
  return !is_removed(engine.context().worker.environment(), name);
}

}  // namespace

template <class Wanted>
void TransactionRunner::select_keys(Wanted wanted) {
  const std::span<TransactionKey> keys = state_.keys();
  pass_.clear();
  next_ = 0;
  for (std::uint32_t position = 0; position < keys.size(); ++position) {
    if (wanted(keys[position])) pass_.push_back(position);
  }
}

Task<> TransactionRunner::fetch(Engine& engine, OperationRunner& runner) {
  const std::span<TransactionKey> keys = state_.keys();
  const auto keep_queued = [&](auto wanted) {
    pass_.clear();
    next_ = 0;
    for (const std::uint32_t position : state_.queue()) {
      if (!keys[position].written && wanted(keys[position])) pass_.push_back(position);
    }
  };
  const auto is_unread = [](const TransactionKey& key) {
    return key.read == ReadDepth::kNothing || key.read < key.needed;
  };
  keep_queued(is_unread);
  if (wants_snapshot_ && !pass_.empty() && !state_.failure()) {
    wants_snapshot_ = false;
    co_await fetch_snapshot(engine.cluster(), runner);
    keep_queued(is_unread);
  }
  co_await run_pass(engine, runner, Pass::kFetch);
  // Those that were too long for their share of the limit are read one at a time.
  keep_queued([](const TransactionKey& key) { return key.read < key.needed; });
  if (!pass_.empty()) co_await read_in_turn(engine, runner, Pass::kFetchRest);
  state_.clear_queue();
}

/// Reads the keys side by side, with as many runners as the engine lends.
Task<> TransactionRunner::run_pass(Engine& engine, OperationRunner& runner, Pass pass) {
  Task<> own = read_in_turn(engine, runner, pass);
  OperationRunner* const helper =
      !own.done() && next_ < pass_.size() ? engine.borrow_runner() : nullptr;
  if (helper != nullptr) {
    co_await run_pass(engine, *helper, pass);
    engine.return_runner(*helper);
  }
  co_await std::move(own);
}

/// 0 means that the value is not to be read.
std::size_t TransactionRunner::value_limit(const TransactionKey& key, Pass pass) const {
  const bool fetches = pass == Pass::kFetch || pass == Pass::kFetchRest;
  const std::size_t used = std::min(state_.bytes_read(), options.max_read_bytes);
  const std::size_t left = options.max_read_bytes - used;
  const std::size_t at_once =
      pass == Pass::kFetch ? std::min(pass_.size(), Engine::kMaxLentRunners + 1) : 1;
  if (fetches && key.needed == ReadDepth::kValue) return std::max<std::size_t>(left / at_once, 1);
  // Hints leave half of the limit to the values that are needed.
  return pass == Pass::kFetch && key.hinted && used < left
             ? std::min(kMaxHintedBytes, left / at_once)
             : 0;
}

Task<> TransactionRunner::read_in_turn(Engine& engine, OperationRunner& runner, Pass pass) {
  const bool fetches = pass == Pass::kFetch || pass == Pass::kFetchRest;
  RunOptions how{.by_node = false};
  while (next_ < pass_.size() && (fetches ? !state_.failure() : verdict_.has_value())) {
    TransactionKey& key = state_.keys()[pass_[next_++]];
    const std::size_t limit = value_limit(key, pass);
    Operation read = limit > 0 ? Operation::get(key.name, key.value) : Operation::inspect(key.name);
    if (key.in_table) read = on_named_key(std::move(read));
    const bool stamps =
        !key.in_table &&
        (fetches ? options.stamps_absences || reads_one_sidedly(engine.cluster(), key.hash)
                 : pass == Pass::kStampAbsence || key.seen.absence != 0);
    std::uint64_t absence = 0;
    how.value_limit = limit;
    how.absence = stamps ? &absence : nullptr;
    const Time deadline = engine.context().deadline();
    co_await runner.run(read, key.hash, deadline, how);
    if (pass == Pass::kCompare && !has_safeguard(engine, "stamps of absences")) {
      absence = key.seen.absence;
    }
    take_read(key, pass, read, absence);
  }
}

void TransactionRunner::take_read(TransactionKey& key, Pass pass, const Operation& read,
                                  std::uint64_t absence) {
  const Outcome found = read.result.value_or(Outcome());
  std::optional<Error> error;
  if (!read.result && read.result.error().code() != Errc::kNotFound) {
    error = without_effect(read.result.error());
  }

  if (pass == Pass::kStampAbsence || pass == Pass::kCompare) {
    if (pass == Pass::kStampAbsence) key.seen.absence = absence;
    const KeyStamp now{found.version, read.result ? 0 : absence};
    if (!error && (now != key.seen || expectation_of(found) != key.expected))
      error = transaction_conflict();
    if (error && verdict_) verdict_ = fail(std::move(*error));
  } else if (!error) {
    state_.record(key, found, read.verb == Verb::kGet ? ReadDepth::kValue : ReadDepth::kHeader,
                  absence);
  } else if (error->code() != Errc::kTooLarge) {
    if (key.needed != ReadDepth::kNothing) state_.fail_with(std::move(*error));
  } else if (pass == Pass::kFetchRest) {
    state_.fail_with(
        {Errc::kTooLarge, fmt::format("the transaction reads more than the limit of {}; split it",
                                      rocketnet::format_size(options.max_read_bytes))});
  }
}

/// Reads the keys of `pass_` at one moment, under the nodes' holds. If that fails they stay unread.
Task<> TransactionRunner::fetch_snapshot(Cluster& cluster, OperationRunner& runner) {
  const std::span<TransactionKey> keys = state_.keys();
  TransactionRoutes routes;
  if (state_.uses_tables()) {
    for (const std::uint32_t position : pass_) {
      if (keys[position].in_table) routes.add(keys[position], false);
    }
    const Result<void> found =
        co_await routes.look_up(runner.tables(), cluster.context().deadline());
    if (!found) co_return;
  }
  routes.begin(cluster.context());
  steps_.clear();
  std::size_t count = 0;
  for (const std::uint32_t position : pass_) {
    const TransactionKey& key = keys[position];
    const std::optional<std::string_view> stored =
        key.in_table ? routes.stored_key(key) : std::string_view(key.name);
    if (!stored) continue;
    TransactionStep{{.action = StepHead::Action::kRead}, *stored, {}}.append_to(steps_);
    pass_[count++] = position;
  }
  pass_.resize(count);
  if (pass_.empty()) co_return;
  const Result<void> sent = co_await send_steps(cluster, steps_, &reply_, max_reply_bytes());
  const auto take_result = [this](TransactionKey& key, const Outcome& found,
                                  std::string_view value) {
    key.value = value;
    key.from_snapshot = true;
    state_.record(key, found, ReadDepth::kValue, 0);
  };
  if (sent && !for_each_result(true, take_result)) state_.fail_with(other_version());
  release_buffers();
}

// If every key is the same in two reads, and all the first came before all the second, then the
// store was like that at any moment between. Versions never recur; an absence needs its stamp.
Task<> TransactionRunner::check_reads(Engine& engine, OperationRunner& runner) {
  constexpr unsigned kConflictsBeforeAsking = 2;
  const std::span<TransactionKey> keys = state_.keys();
  const auto is_settled = [](const TransactionKey& key) {
    return !key.is_checked() || key.from_snapshot;
  };
  const bool has_ranges = !state_.ranges().empty();
  if (!has_ranges &&
      (std::ranges::count_if(keys, &TransactionKey::is_checked) <= 1 ||
       std::ranges::all_of(keys, is_settled) || !has_safeguard(engine, "the second read"))) {
    co_return;
  }
  // A stamp also changes with the key's neighbours in the index, which a node can tell apart. What
  // is absent from a table has none, so it could have come and gone between any two reads.
  select_keys(lacks_stamp);
  const auto is_in_table = [&](std::uint32_t position) { return keys[position].in_table; };
  bool asks = conflicts_ >= kConflictsBeforeAsking || has_ranges ||
              (pass_.size() > 1 && std::ranges::any_of(pass_, is_in_table));
  if (!asks && !pass_.empty() && has_safeguard(engine, "the read between reads")) {
    // A lone key needs no stamp, since the moment of this read will do as the transaction's own.
    const Pass between = pass_.size() == 1 ? Pass::kCompare : Pass::kStampAbsence;
    co_await run_pass(engine, runner, between);
    if (!verdict_) co_return;
    asks = between == Pass::kStampAbsence && std::ranges::any_of(keys, lacks_stamp);
  }
  if (asks) {
    co_await ask_to_commit(engine.cluster(), runner);
    co_return;
  }
  select_keys([](const TransactionKey& key) { return key.is_checked() && !lacks_stamp(key); });
  co_await run_pass(engine, runner, Pass::kCompare);
}

}  // namespace nessie::internal
