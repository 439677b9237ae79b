#include "rbmq/replication/catalog.h"

#include <fmt/core.h>

#include "rbmq/replication/words.h"
#include "rocketnet/log.h"

namespace rbmq::internal::replication {
namespace {

constexpr std::size_t kMaxWaitingRequests = 100'000;
constexpr Duration kRequestTimeout = std::chrono::seconds(20);
/// How long an answer waits for other brokers to learn of its change.
constexpr Duration kSpreadTimeout = std::chrono::seconds(5);
constexpr Duration kLongestRoundInterval = std::chrono::seconds(1);

/// The id that a change founds its cluster with, on its second line.
std::string founded_by(std::string_view change) {
  (void)take_until(change, '\n');
  Words words(take_until(change, '\n'));
  return words.word() == "cluster" ? words.text() : std::string();
}

}  // namespace

Catalog::Catalog(Worker& worker, ClusterState& state, std::unique_ptr<ChangeLog> changes,
                 Options options, Owner& owner)
    : worker_(worker),
      state_(state),
      changes_(std::move(changes)),
      options_(std::move(options)),
      owner_(owner),
      answer_timer_(worker, [this] { answer(); }),
      round_timer_(worker, [this] {
        if (round_.done() && !halted_) round_ = run_round();
      }) {
  round_timer_.start({});
}

Catalog::~Catalog() { changes_->close(); }

void Catalog::hurry() {
  // While the store fails, the rounds keep their pace.
  if (!std::exchange(hurried_, true) && status_) round_timer_.start({});
}

void Catalog::halt(const Error& why) {
  if (std::exchange(halted_, true)) return;
  status_ = fail(why);
  refuse_all({Code::kRequestTimedOut, std::string(why.message())});
}

bool Catalog::finish() {
  halt({Errc::kClosed, "the broker is stopping"});
  return changes_->finish();
}

// Rounds

Task<> Catalog::run_round() {
  hurried_ = false;
  const Time next = worker_.now() + std::min(options_.lease / 10, kLongestRoundInterval);
  const Result<ChangeLog::News> news = co_await changes_->read(options_.cluster);
  if (halted_) co_return;
  Result<void> outcome = news ? take(*news) : fail(news.error());
  if (!outcome) owner_.on_failure(outcome.error());
  if (halted_) co_return;
  if (outcome && !sent_) draft();
  if (outcome && sent_) {
    outcome = co_await changes_->append(sent_->cluster, sent_->text);
    hurried_ = true;
    if (!outcome && !options_.shared)
      refuse_all({Code::kStorageError, std::string(outcome.error().message())});
    if (!outcome && !halted_) owner_.on_failure(outcome.error());
  }
  if (halted_) co_return;
  set_status(outcome);
  if (outcome && hurried_) {
    round_timer_.start({});
  } else if (options_.shared || !outcome) {
    round_timer_.start(std::max(next - worker_.now(), Duration()));
  }
}

Result<void> Catalog::take(const ChangeLog::News& news) {
  Touched touched;
  for (const std::string& text : news.texts) {
    if (const Result<void> applied = state_.apply(text, touched); !applied) {
      halt(applied.error());
      return applied;
    }
  }
  if (options_.cluster.empty()) options_.cluster = state_.metadata().cluster_id;
  if (options_.shared) note_leases(news, touched);
  if (sent_ && state_.sequence() >= sent_->sequence) settle_sent(news);
  owner_.on_read(touched);
  return {};
}

void Catalog::note_leases(const ChangeLog::News& news, Touched& touched) {
  for (const auto& [id, broker] : state_.metadata().brokers) {
    const bool alive = news.leased.contains(broker.incarnation) || (broker.alive && !news.steady);
    if (std::exchange(state_.edit_broker(id).alive, alive) != alive) touched.brokers = true;
  }
}

void Catalog::settle_sent(const ChangeLog::News& news) {
  const Sent sent = *std::exchange(sent_, std::nullopt);
  const bool taken = std::ranges::find(news.texts, sent.text) != news.texts.end();
  // A snapshot does not tell whose changes it holds.
  const bool unknown = is_snapshot(news.texts.front());
  if (taken) ++changes_made_;
  if (!taken && !unknown)
    return (void)waiting_.insert(waiting_.begin(), sent.requests.begin(), sent.requests.end());
  for (const auto& request : sent.requests) {
    request->sequence = taken ? sent.sequence : 0;
    decide(request, taken ? Outcome<void>()
                          : refuse(Code::kRequestTimedOut,
                                   "etcd did not say whether it took the change; try again"));
  }
}

void Catalog::draft() {
  Draft next(state_, worker_.random_seed());
  owner_.add_changes(next);
  Requests drafted;
  Requests postponed;
  while (!waiting_.empty() && !next.full()) {
    const std::shared_ptr<Request> request = std::move(waiting_.front());
    waiting_.pop_front();
    if (request->outcome) continue;
    // Only a request that changes something keeps others from its subject.
    if (next.is_claimed(request->subject)) {
      postponed.push_back(request);
      continue;
    }
    const std::size_t before = next.text().size();
    Outcome<void> edited = request->edit(next);
    if (next.text().size() == before) {
      decide(request, std::move(edited));
    } else {
      next.claim(request->subject);
      drafted.push_back(request);
    }
  }
  waiting_.insert(waiting_.begin(), postponed.begin(), postponed.end());
  if (next.empty()) return;
  sent_ = {next.sequence(), options_.cluster.empty() ? founded_by(next.text()) : options_.cluster,
           next.text(), std::move(drafted)};
}

void Catalog::set_status(const Result<void>& outcome) {
  const bool same =
      outcome ? status_.has_value() : !status_ && status_.error().code() == outcome.error().code();
  status_ = outcome;
  if (same) return;
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 outcome ? "the metadata can be changed again"
                         : fmt::format("topics and leaders cannot change for now: {}",
                                       outcome.error().message()));
}

// Requests

Pending Catalog::submit(std::string subject, Edit edit, std::function<void(Outcome<void>)> done) {
  const auto request = std::make_shared<Request>(Request{std::move(subject), std::move(edit)});
  Pending pending = request->done.bind(std::move(done));
  if (halted_) {
    decide(request, refuse(Code::kRequestTimedOut, std::string(status_.error().message())));
  } else if (undecided_.size() >= kMaxWaitingRequests) {
    decide(request, refuse(Code::kPolicyViolation, "too many changes are waiting; try again"));
  } else {
    request->deadline = worker_.deadline_after(kRequestTimeout);
    waiting_.push_back(request);
    undecided_.push_back(request);
    if (!answer_timer_.running()) answer_timer_.start(kRequestTimeout);
    hurry();
  }
  return pending;
}

void Catalog::decide(const std::shared_ptr<Request>& request, Outcome<void> outcome) {
  if (request->outcome) return;
  request->outcome = std::move(outcome);
  request->edit = nullptr;
  if (request->sequence != 0) request->deadline = worker_.deadline_after(kSpreadTimeout);
  (request->sequence != 0 ? spreading_ : refused_).push_back(request);
  answer_timer_.start({});
}

void Catalog::refuse_all(const Refusal& why) {
  for (const auto& request : std::exchange(undecided_, {})) decide(request, refuse(why));
  waiting_.clear();
}

void Catalog::check_spread() {
  if (!spreading_.empty()) answer_timer_.start({});
}

void Catalog::answer() {
  const Time now = worker_.now();
  for (; !undecided_.empty(); undecided_.pop_front()) {
    const std::shared_ptr<Request>& request = undecided_.front();
    if (!request->outcome && now < request->deadline) break;
    if (request->outcome) continue;
    decide(request, refuse(Code::kRequestTimedOut,
                           fmt::format("the change was not stored in time: {}",
                                       status_ ? "the store is slow" : status_.error().message())));
  }
  while (!waiting_.empty() && waiting_.front()->outcome) waiting_.pop_front();
  Requests due = std::exchange(refused_, {});
  for (; !spreading_.empty(); spreading_.pop_front()) {
    const std::shared_ptr<Request>& request = spreading_.front();
    if (now < request->deadline && !owner_.has_spread(request->sequence)) break;
    due.push_back(request);
  }
  answer_timer_.cancel();
  Time next = undecided_.empty() ? Time::max() : undecided_.front()->deadline;
  if (!spreading_.empty()) next = std::min(next, spreading_.front()->deadline);
  if (next != Time::max()) answer_timer_.start(next - now);
  for (const auto& request : due) request->done(*request->outcome);
}

}  // namespace rbmq::internal::replication
