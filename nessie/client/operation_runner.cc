#include "client/operation_runner.h"

#include <algorithm>

#include "client/losses.h"
#include "client/table_runner.h"
#include "format/reserved_key.h"
#include "format/rules.h"

namespace nessie::internal {
namespace {

constexpr Duration kAskAgainAfter = std::chrono::milliseconds(10);

/// Says which field of `op` means nothing to its verb, or gives null.
const char* misused_field(const Operation& op) {
  const bool reads = op.verb == Verb::kGet || op.verb == Verb::kInspect;
  const bool stores = !reads && op.verb != Verb::kErase;
  const int destinations = (op.text != nullptr ? 1 : 0) + (op.buffer.empty() ? 0 : 1);
  if (reads && op.condition != Condition::kAlways) {
    return "a read takes no condition; compare the version that it returns";
  }
  if (op.version != 0 && op.condition != Condition::kIfVersion) {
    return "a version is a condition; give it with if_version";
  }
  if (op.verb == Verb::kMove ? op.expiry != kKeepExpiry : !stores && op.expiry != kNever) {
    return "only a put, an increment and an expire take an expiry";
  }
  if (op.verb == Verb::kMove && !op.scheme) return "a move needs a scheme";
  if (!stores && op.scheme) return "a read or an erasure takes no scheme";
  if (op.verb != Verb::kPut && !op.value.empty()) return "only a put takes a value";
  if (op.verb != Verb::kIncrement && op.delta != 0) return "only an increment takes a delta";
  if (destinations > (op.verb == Verb::kGet ? 1 : 0)) {
    return "a get takes one destination, and other operations take none";
  }
  return nullptr;
}

}  // namespace

std::optional<Error> check_operation(const Operation& op, bool has_schemes, bool by_node) {
  if (op.table) {
    if (!is_table_name(*op.table)) return bad_table_name();
    if (op.key.size() > kMaxTableKeyBytes) return table_key_too_long();
  } else if (op.key.size() > kMaxKeyBytes) {
    return Error(Errc::kTooLarge, "the key is over the limit of 16 KiB; use a hash of it");
  } else if (is_reserved(op.key)) {
    return reserved_key();
  } else if (is_table_key(op.key)) {
    return reserved_for_tables();
  }
  if (op.value.size() > kMaxValueBytes) {
    return Error(Errc::kTooLarge, "the value is over the limit of 512 MiB; split it among keys");
  }
  if (op.verb > Verb::kMove || op.condition > Condition::kIfVersion) {
    return Error(Errc::kInvalidArgument, "the operation is of an unknown kind");
  }
  // A request's fields have other uses too, and its client has checked them.
  if (const char* const misuse = by_node ? nullptr : misused_field(op)) {
    return Error(Errc::kInvalidArgument, misuse);
  }
  if (!has_schemes && (op.verb == Verb::kMove || op.scheme.value_or(Scheme()) != Scheme())) {
    return no_schemes();
  }
  return std::nullopt;
}

Error undelivered(const Sink& sink) {
  if (sink.replies != nullptr) return {Errc::kWouldBlock, ""};
  if (sink.out_of_memory) return cannot_allocate();
  return {Errc::kTooLarge, "the value is longer than the buffer; inspect the key for its length"};
}

OperationRunner::OperationRunner(Cluster& cluster)
    : cluster_(cluster),
      context_(cluster.context()),
      group_(context_.scheduler, {}),
      index_(cluster, group_) {}

OperationRunner::~OperationRunner() = default;

TableRunner& OperationRunner::tables() {
  if (!tables_) tables_ = std::make_unique<TableRunner>(cluster_, *this);
  return *tables_;
}

Task<> OperationRunner::run_in_table(Operation& operation, Time deadline,
                                     const RunOptions& run_options) {
  return tables().run(operation, deadline, run_options);
}

/// Returns false if it has refused the operation.
inline bool OperationRunner::begin(Operation& operation, std::uint64_t hash, Time deadline,
                                   const RunOptions& run_options) {
  if (!run_options.stored_key) {
    if (auto error = check_operation(operation, context_.owners_write(), run_options.by_node)) {
      operation.result = fail(std::move(*error));
      return false;
    }
    ++context_.statistics.operations;
  }
  op_ = &operation;
  run_options_ = &run_options;
  hash_ = hash;
  // Assigning would copy a temporary just after its fields were stored, which stalls.
  new (&sink_) Sink{operation.buffer, operation.text, run_options.value_limit, run_options.replies};
  referred_ = postponed_ = false;
  held_since_ = Time::max();
  choice_.selector = Choice::kUntimed;
  if (run_options.choice != nullptr) choice_.give_up_at = run_options.choice->give_up_at;
  declined_ = run_options.absence != nullptr;
  if (declined_) *run_options.absence = 0;
  group_.set_deadline(deadline);
  return true;
}

Task<> OperationRunner::run_on_key(Operation& operation, std::uint64_t hash, Time deadline,
                                   const RunOptions& run_options) {
  if (!begin(operation, hash, deadline, run_options)) co_return;
  for (unsigned attempt = 0;; ++attempt) {
    NodeConnection* home = cluster_.link(context_.home_of(hash));
    Step step = Step::kRetry;
    if (home == nullptr) {
      const Result<NodeConnection*> reached =
          co_await cluster_.reach(group_, context_.home_of(hash));
      home = reached.value_or(nullptr);
      if (!reached) {
        step = context_.owners_write() ? postpone(reached.error()) : refuse(reached.error());
      }
    }

    if (home == nullptr) {
      // The node is down, and `step` says what follows.
    } else if (run_options.stored_key || should_ask(*home)) {
      step = co_await ask(*home);
      if (run_options.stored_key && declined_) step = refuse(Error(Errc::kWouldBlock, ""));
    } else if (!reads() || run_options.hold != nullptr) {
      Task<Step> writing = run_options.hold == nullptr ? write(*home)
                           : reads()                   ? hold_key(*home)
                                                       : stage_for_hold(*home);
      step = co_await std::move(writing);
    } else {
      index_.set_key(*home, operation.key, hash);
      step = co_await index_.lookup(run_options.only_from_home ? IndexProtocol::Intent::kReadIfHome
                                                               : IndexProtocol::Intent::kRead,
                                    operation.verb == Verb::kGet ? &sink_ : nullptr);
      if (step == Step::kDone && !index_.found()) step = co_await index_.confirm();
      home->read_lease.used = true;
      if (step == Step::kDone && context_.owners_write() &&
          (only_home_knows(*home) || context_.scheduler.now() >= home->read_lease.until))
          [[unlikely]] {
        step = co_await retry_invalid_read(*home);
      }
      if (step == Step::kDone) step = answer_read();
    }
    const bool waited = step == Step::kHeld && run_options.by_node;
    if (waited) step = co_await await_release();
    if (step == Step::kAskHome || step == Step::kHeld) step = refer_to_home();
    if (step == Step::kFailed) refuse(index_.error());
    if (step != Step::kRetry) {
      if (choice_.timed() && home != nullptr) record_delay(*home);
      break;
    }

    if (std::exchange(postponed_, false)) {
      co_await group_.sleep(kAskAgainAfter);
      if (group_.overdue()) break;
      continue;
    }
    // One retry is always allowed: a process that was stopped should not fail for that alone.
    if (attempt > 0 && group_.overdue()) {
      refuse(out_of_time());
      break;
    }
    co_await back_off(context_, group_, waited ? 0 : attempt);
  }
  release();
}

// Contending clients can fail each other for ever, so the pause is random and grows.
WaitGroup::Awaiter OperationRunner::back_off(Context& context, WaitGroup& group, unsigned attempt) {
  constexpr unsigned kEagerAttempts = 4;
  constexpr std::uint64_t kFirstPauseNs = 4'000;
  ++context.statistics.retries;
  if (attempt < kEagerAttempts) return group.wait();
  const std::uint64_t longest = kFirstPauseNs << std::min(attempt - kEagerAttempts, 10U);
  return group.sleep(Duration(context.random.below(longest)));
}

bool OperationRunner::present() const {
  if (!index_.found()) return false;
  return run_options_->stamp != 0 ? index_.entry().stamp == run_options_->stamp
                                  : !index_.entry().expired();
}

std::optional<Error> OperationRunner::refusal() const {
  return refusal_of(Write::of(*op_), present() ? &index_.entry() : nullptr);
}

Step OperationRunner::refuse(Error error) {
  op_->result = fail(std::move(error));
  return Step::kDone;
}

/// As `refuse`, but where a spare may step in, or a table's keys are moving, unavailability is
/// waited out.
Step OperationRunner::postpone(Error error) {
  postponed_ =
      (context_.owners_write() || run_options_->stored_key) && error.code() == Errc::kPeerLost;
  if (postponed_) cluster_.note_waiting();
  refuse(std::move(error));
  return postponed_ ? Step::kRetry : Step::kDone;
}

/// Prepares the retry of a read that had no valid lease, or that only the home can answer.
Task<Step> OperationRunner::retry_invalid_read(NodeConnection& home) {
  referred_ = only_home_knows(home);
  if (referred_) co_return Step::kRetry;
  const Result<void> leased = co_await cluster_.await_read_lease(group_, home);
  if (!leased) postpone(leased.error());
  co_return Step::kRetry;
}

Step OperationRunner::refer_to_home() {
  referred_ = !run_options_->by_node;
  if (referred_) return Step::kRetry;
  return refuse(Error(Errc::kPeerLost, "unavailable: the key's node has yet to note a loss"));
}

/// Waits at a node for a hold to end. The node's upkeep gives up soon, since the holder may be
/// waiting for the room that it is making.
Task<Step> OperationRunner::await_release() {
  constexpr Duration kLookAgainAfter = std::chrono::milliseconds(1);
  constexpr Duration kUpkeepPatience = std::chrono::milliseconds(10);
  const Time now = context_.scheduler.now();
  held_since_ = std::min(held_since_, now);
  const KeyHold* const hold = run_options_->hold;
  if (group_.overdue() || (hold != nullptr && now >= hold->give_up_at) ||
      (run_options_->stamp != 0 && now - held_since_ > kUpkeepPatience)) {
    co_return refuse(key_held());
  }
  co_await group_.sleep(kLookAgainAfter, context_.holds);
  co_return group_.overdue() ? refuse(key_held()) : Step::kRetry;
}

std::optional<Step> OperationRunner::classify_loss() {
  using enum Losses::KeyState;
  Losses* const losses = context_.losses_of(index_.home().number());
  if (losses == nullptr) return Step::kAskHome;
  const unsigned ways = index_.home().layout().index.ways;
  const Losses::KeyState state = losses->classify(index_.slots(), ways, hash_);
  if (state == kNotLost) return std::nullopt;
  if (state == kUndecided) return Step::kRetry;

  const bool blind = Write::of(*op_).is_blind();
  if (run_options_->hold != nullptr ? run_options_->hold->blind
                                    : blind && op_->verb == Verb::kPut) {
    losses_seen_ = losses->total();
    return std::nullopt;
  }
  if (blind && op_->verb == Verb::kErase) {
    losses->note_overwritten(index_.slots(), ways, hash_);
    if (state == kHomeWiped) return std::nullopt;
    op_->result = Outcome{};
    return Step::kDone;
  }
  if (state == kValueLost) {
    return refuse(Error(Errc::kLost,
                        "the value is lost: the node that held it has died; put or erase the key, "
                        "or run `nessie accept-loss` to let all such keys read as absent"));
  }
  return refuse(Error(Errc::kLost,
                      "the key may be lost: its node has restarted without its keys; put or erase "
                      "it, or run `nessie accept-loss` to let all such keys read as absent"));
}

Step OperationRunner::answer_read() {
  if (!index_.found()) {
    if (const std::optional<Step> step = check_for_loss()) return *step;
  }
  if (!present() && run_options_->absence != nullptr) {
    *run_options_->absence = index_.found() ? index_.entry().version : index_.digest();
  }
  if (!present()) return refuse(Error(Errc::kNotFound, "no such key"));
  if (op_->verb == Verb::kGet && !index_.delivered()) return refuse(undelivered(sink_));
  if (op_->verb == Verb::kGet) index_.holder().uses().note_key(hash_);
  op_->result = index_.entry().outcome();
  return Step::kDone;
}

void OperationRunner::release() {
  constexpr std::size_t kKeptBytes = 256 * kKiB;
  cell_.reset();
  index_.release();
  if (derived_.capacity() > kKeptBytes) std::string().swap(derived_);
}

}  // namespace nessie::internal
