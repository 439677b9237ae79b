// A transaction's commit, its requests to a node, and what follows a conflict.

#include <algorithm>

#include "client/transaction_routes.h"
#include "client/transaction_runner.h"

namespace nessie::internal {

Task<> TransactionRunner::run_commit(Engine& engine, OperationRunner& runner) {
  const auto writes = [this](const TransactionKey& key) { return state_.writes(key); };
  const std::optional<Error> failure = state_.failure();
  verdict_ = {};
  erased_ = 0;
  if (failure && failure->code() == Errc::kPeerLost) {
    verdict_ = fail(*failure);
  } else if (state_.conflicted()) {
    verdict_ = fail(transaction_conflict());
  } else if (std::ranges::any_of(state_.keys(), writes)) {
    co_await ask_to_commit(engine.cluster(), runner);
  } else {
    // Inconsistent reads may be what led to a failure, such as a key that is too long.
    co_await check_reads(engine, runner);
    if (verdict_ && failure) verdict_ = fail(*failure);
  }
  release_buffers();
  if (!verdict_ && verdict_.error().code() == Errc::kAborted) {
    note_conflict(engine.context());
  } else if (!verdict_ || !options.keeps_state) {
    reset();
  }
}

bool TransactionRunner::encode_commit(Context& context, TransactionRoutes* routes) {
  using Action = StepHead::Action;
  const std::span<TransactionKey> keys = state_.keys();
  const bool checks_absences = !is_removed(context.worker.environment(), "checks of absences");
  pass_.clear();
  steps_.clear();
  for (std::uint32_t position = 0; position < keys.size(); ++position) {
    const TransactionKey& key = keys[position];
    const bool checked = key.is_checked() && (checks_absences || key.seen.version != kNoVersion);
    TransactionStep step{{.expected = checked ? key.expected : kNoVersion}, key.name, {}};
    step.head.conditional = checked ? 1 : 0;
    if (state_.writes(key) && key.current.version == kNoVersion) {
      step.head.action = Action::kErase;
    } else if (state_.writes(key)) {
      step.head.action = Action::kPut;
      step.head.version = key.current.version;
      step.head.expiry_ms = key.current.expiry.time_since_epoch().count();
      if (!key.in_table || key.scheme_asked_for()) step.head.scheme = code_of(key.current.scheme);
      step.value = key.value;
    } else if (!checked) {
      continue;
    }
    if (routes != nullptr && key.in_table) {
      const std::optional<std::string_view> stored = routes->stored_key(key);
      if (!stored && step.head.expected != kNoVersion) return false;
      if (!stored) continue;
      step.key = *stored;
    }
    step.append_to(steps_);
    pass_.push_back(position);
  }
  if (routes == nullptr) return true;
  for (const RangeRead& range : state_.ranges()) {
    if (!routes->append_checks(steps_, range)) return false;
  }
  routes->finish(steps_);
  return true;
}

Task<Result<void>> TransactionRunner::commit_with_tables(Cluster& cluster, TableRunner& tables) {
  Context& context = cluster.context();
  TransactionRoutes routes;
  for (const TransactionKey& key : state_.keys()) {
    const bool writes = state_.writes(key);
    if (key.in_table && (writes || key.is_checked())) {
      routes.add(key, writes && key.current.version != kNoVersion);
    }
  }
  for (const RangeRead& range : state_.ranges()) routes.add(range);
  WaitGroup group(context.scheduler, context.deadline());
  const Result<void> found = co_await routes.look_up(tables, group.deadline());
  if (!found) co_return fail(without_effect(found.error()));
  for (unsigned attempt = 0;; ++attempt) {
    routes.begin(context);
    if (!encode_commit(context, &routes)) co_return fail(transaction_conflict());
    const Result<void> sent = co_await send_steps(cluster, steps_, &reply_, max_reply_bytes());
    if (sent) co_return sent;
    const Result<bool> again =
        co_await routes.follow(tables, sent.error().code(), context.deadline());
    if (!again) co_return fail(without_effect(again.error()));
    if (!*again || group.overdue()) co_return sent;
    co_await OperationRunner::back_off(context, group, attempt);
  }
}

Task<> TransactionRunner::ask_to_commit(Cluster& cluster, OperationRunner& runner) {
  if (state_.uses_tables()) {
    verdict_ = co_await commit_with_tables(cluster, runner.tables());
  } else {
    (void)encode_commit(cluster.context(), nullptr);
    verdict_ = co_await send_steps(cluster, steps_, &reply_, max_reply_bytes());
  }
  const auto count = [this](TransactionKey&, const Outcome& found, std::string_view) {
    erased_ += found.version != kNoVersion ? 1 : 0;
  };
  // It has been committed, whatever the rest of the reply is like.
  if (verdict_) (void)for_each_result(false, count);
  if (!verdict_ && verdict_.error().code() == Errc::kExists)
    verdict_ = fail(transaction_conflict());
}

bool TransactionRunner::for_each_result(
    bool with_values,
    const std::function<void(TransactionKey&, const Outcome&, std::string_view)>& visit) {
  for (Bytes rest = bytes_of(reply_); !rest.empty();) {
    const std::optional<StepResult> result = take<StepResult>(rest);
    if (!result || result->step >= pass_.size()) return false;
    const bool present = result->found.version != kNoVersion;
    const std::size_t bytes = with_values && present ? result->found.value_bytes : 0;
    if (bytes > rest.size()) return false;
    visit(state_.keys()[pass_[result->step]], present ? result->found.outcome() : Outcome(),
          text_of(rest.first(bytes)));
    rest = rest.subspan(bytes);
  }
  return true;
}

void TransactionRunner::note_conflict(Context& context) {
  constexpr std::uint64_t kFirstBackOffNs = 16'000;
  constexpr std::size_t kManyKeys = 64;
  ++context.statistics.retries;
  const Time now = context.scheduler.now();
  if (conflicts_++ == 0) {
    give_up_at_ = rocketnet::internal::saturating_add(now, options.timeout);
  } else if (now >= give_up_at_) {
    verdict_ = fail(Errc::kWouldBlock,
                    "other clients kept changing the keys that the transaction read; try again");
    return reset();
  }

  // One that only reads and keeps failing, or is likely to, reads its keys under the nodes' holds
  // next time, which cannot conflict.
  std::vector<std::string> names;
  const std::span<TransactionKey> keys = state_.keys();
  std::size_t bytes = 0;
  for (const TransactionKey& key : keys) bytes += key.is_checked() ? key.current.bytes : 0;
  wants_snapshot_ =
      (conflicts_ > 1 || keys.size() > kManyKeys) && bytes <= options.max_read_bytes &&
      state_.ranges().empty() &&
      std::ranges::none_of(keys, [this](const TransactionKey& key) { return state_.writes(key); });
  for (TransactionKey& key : keys) {
    if (wants_snapshot_ && key.is_checked()) names.push_back(std::move(key.name));
  }
  state_.clear();
  for (const std::string& name : names) state_.hint(on_named_key(Operation::inspect(name)));
  // Contending clients can fail each other for ever, so the pause is random and grows.
  if (conflicts_ > 1) {
    pause_ = Duration(context.random.below(kFirstBackOffNs << std::min(conflicts_ - 2, 10U)));
  }
}

void TransactionRunner::release_buffers() {
  constexpr std::size_t kMaxKeptBytes = 64 * kKiB;
  if (steps_.capacity() > kMaxKeptBytes) std::string().swap(steps_);
  if (reply_.capacity() > kMaxKeptBytes) std::string().swap(reply_);
  if (pass_.capacity() > kMaxKeptBytes) pass_ = std::vector<std::uint32_t>();
}

}  // namespace nessie::internal
