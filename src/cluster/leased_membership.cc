#include "cluster/leased_membership.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/check.h"
#include "base/environment.h"
#include "rocketnet/log.h"

// Under the prefix lie the configuration, and `members/ID` for each member's record.

namespace rocketnet::cluster {
namespace {

constexpr std::size_t kMaxQueuedChanges = 64;
/// A node cannot end during a call, however long its lease is.
constexpr Duration kMaxCallTimeout = std::chrono::seconds(5);
constexpr Duration kMaxJoinRetryInterval = std::chrono::seconds(1);

// Every interval is a fixed share of the lease, on which all members agree.

Duration read_interval(Duration lease) { return lease / 10; }
Duration keep_alive_interval(Duration lease) { return lease / 4; }
/// From a read that shows a new holder until it serves.
Duration successor_wait(Duration lease) { return lease / 2; }
/// Shorter than that, for clocks whose rates differ by up to 2%.
Duration serving_time(Duration lease) { return successor_wait(lease) * 49 / 50; }

Failure configuration_lost() {
  return fail(Errc::kNotFound,
              "etcd has lost the store's latest configuration; give etcd its data back, or start "
              "all the nodes again as an empty store");
}

Failure unanswered(const Error& why) { return fail(Errc::kTimeout, std::string(why.message())); }

}  // namespace

Duration LeasedMembership::call_timeout(Duration lease) {
  return std::min(lease / 2, kMaxCallTimeout);
}

LeasedMembership::LeasedMembership(Worker& worker, std::unique_ptr<CoordinationStore> store,
                                   Options options)
    : worker_(worker),
      store_(std::move(store)),
      options_(std::move(options)),
      id_(worker.random_seed() | 1),
      join_deadline_(worker.deadline_after(options_.join_timeout)),
      timer_(worker, [this] {
        if (round_.done()) round_ = run_round();
      }) {
  timer_.start({});
}

LeasedMembership::~LeasedMembership() { store_->close(store_lease_); }

std::string LeasedMembership::member_key(MemberId member) const {
  return fmt::format("{}members/{:016x}", options_.prefix, member);
}

void LeasedMembership::read_soon() {
  if (joined_ && !std::exchange(read_wanted_, true) && round_.done()) timer_.start({});
}

void LeasedMembership::set_record(std::string record) {
  record_ = std::move(record);
  read_soon();
}

void LeasedMembership::change_configuration(Edit edit, Done done) {
  ROCKET_CHECK(joined_.has_value());
  if (changes_.size() >= kMaxQueuedChanges) {
    return done(fail(Errc::kLimit, "too many changes to the store are waiting; try again"));
  }
  changes_.push_back({std::move(edit), std::move(done), worker_.deadline_after(options_.lease)});
  read_soon();
}

Task<> LeasedMembership::run_round() {
  read_wanted_ = false;
  Time next = worker_.now() + read_interval(options_.lease);
  const Result<void> renewed = co_await renew();
  if (joined_) {
    log_outage(renewed);
  } else {
    note_join_attempt(renewed);
    if (!joined_ && joined_.error().code() != Errc::kWouldBlock) co_return;
    if (!joined_) next = std::min(next, worker_.now() + kMaxJoinRetryInterval);
  }
  if (!changes_.empty()) {
    const Result<void> applied = co_await apply(changes_.front());
    const Done done = std::move(changes_.front().done);
    changes_.pop_front();
    done(applied);
  }
  timer_.start(read_wanted_ || !changes_.empty() ? Duration() : next - worker_.now());
}

void LeasedMembership::note_join_attempt(const Result<void>& outcome) {
  if (!outcome && outcome.error().code() == Errc::kRefused && worker_.now() < join_deadline_)
    return;
  joined_ = outcome;
  on_join_ended();
}

/// Logs the start and the end of an outage, and any change in its kind.
void LeasedMembership::log_outage(const Result<void>& outcome) {
  const auto outage = outcome ? std::nullopt : std::optional(outcome.error().code());
  if (std::exchange(outage_, outage) == outage) return;
  log(LogLevel::kWarning, outcome ? "etcd answers again"
                                  : fmt::format("{}; this node cannot serve for long without it",
                                                outcome.error().message()));
}

Task<Result<void>> LeasedMembership::renew() {
  // The read matters more, so it goes ahead even if the lease could not be kept alive.
  const Result<void> kept = co_await keep_alive();
  Result<void> outcome = co_await read();
  // Also after an expiry: a member that nobody has replaced still has its role, and all its data.
  if (outcome && !role_lease_.deposed && listed_record_.revision == 0) {
    outcome = co_await register_member();
  }
  if (outcome) outcome = co_await change_roles();
  if (!outcome) co_return outcome;
  if (listed_record_.revision != 0 && store_lease_ != 0 && listed_record_.value != record_) {
    ConditionalPut update = put_of_record();
    const Result<bool> put = co_await put_and_read(std::move(update));
    if (!put) co_return fail(put.error());
  }
  co_return kept;
}

Task<Result<void>> LeasedMembership::keep_alive() {
  const Time now = worker_.now();
  if (store_lease_ != 0 && now >= kept_alive_at_ + keep_alive_interval(options_.lease)) {
    const Result<bool> alive = co_await store_->keep_alive(store_lease_);
    if (!alive) co_return fail(alive.error());
    kept_alive_at_ = now;
    if (!*alive) store_lease_ = 0;
  }
  co_return Result<void>();
}

Task<Result<void>> LeasedMembership::register_member() {
  kept_alive_at_ = steady_since_ = worker_.now();
  const Result<LeaseId> granted = co_await store_->grant(options_.lease);
  if (!granted) co_return fail(granted.error());
  store_lease_ = *granted;
  ConditionalPut record = put_of_record();
  const Result<bool> put = co_await put_and_read(std::move(record));
  if (!put) co_return fail(put.error());
  co_return Result<void>();
}

// An attempt fails if another member changed the configuration first, or if the holder came back.
Task<Result<void>> LeasedMembership::change_roles() {
  for (std::size_t tries = 0; tries <= configuration().roles.size(); ++tries) {
    if (role_lease_.deposed || listed_record_.revision == 0) break;
    std::optional<RoleChange> change = next_role_change();
    if (!change) break;
    ConditionalPut put = put_of_configuration(std::move(change->configuration));
    if (change->expired != 0) put.conditions.push_back({member_key(change->expired)});
    const Result<bool> tried = co_await put_and_read(std::move(put));
    if (!tried) co_return fail(tried.error());
  }
  co_return Result<void>();
}

Task<Result<void>> LeasedMembership::apply(const QueuedChange& change) {
  while (worker_.now() < change.deadline) {
    // Others may keep changing the configuration for as long as the lease lasts.
    std::ignore = co_await keep_alive();
    const Result<void> fresh = co_await read();
    if (!fresh) co_return unanswered(fresh.error());
    const Result<std::string> next = change.edit();
    if (!next) co_return fail(next.error());
    if (*next == configuration_text_) co_return Result<void>();
    ConditionalPut update = put_of_configuration(*next);
    const Result<bool> put = co_await put_and_read(std::move(update));
    if (!put) co_return unanswered(put.error());
    // A request that went to two members of etcd may be refused by one since the other took it.
    if (*put || *next == configuration_text_) co_return Result<void>();
  }
  co_return fail(Errc::kTimeout, "etcd did not take the change in time; check that it is running");
}

/// The condition keeps a request that a stalled member of etcd held up from undoing a later one.
ConditionalPut LeasedMembership::put_of_record() const {
  return {member_key(id_), record_, {{member_key(id_), listed_record_.revision}}, store_lease_};
}

ConditionalPut LeasedMembership::put_of_configuration(std::string text) const {
  return {configuration_key(), std::move(text), {{configuration_key(), role_lease_.revision}}};
}

Task<Result<bool>> LeasedMembership::put_and_read(ConditionalPut put) {
  const Result<bool> taken = co_await store_->put_if(std::move(put));
  if (!taken) co_return taken;
  const Result<void> fresh = co_await read();
  if (!fresh) co_return fail(fresh.error());
  co_return taken;
}

Task<Result<void>> LeasedMembership::read() {
  for (;;) {
    const Time asked = worker_.now();
    Result<std::vector<KeyValue>> pairs = co_await store_->list(options_.prefix);
    if (!pairs) co_return fail(pairs.error());
    const auto stored = std::ranges::find(*pairs, configuration_key(), &KeyValue::key);
    if (stored != pairs->end()) {
      const Result<void> loaded = load(*pairs, *stored);
      if (loaded) extend_role_lease(asked);
      co_return loaded;
    }
    if (role_lease_.revision != 0 || tried_founding_) co_return configuration_lost();
    ConditionalPut first = put_of_configuration(first_configuration());
    const Result<bool> put = co_await store_->put_if(std::move(first));
    if (!put) co_return fail(put.error());
    tried_founding_ = true;
  }
}

Result<void> LeasedMembership::load(std::vector<KeyValue>& pairs, const KeyValue& stored) {
  if (stored.revision < role_lease_.revision) return configuration_lost();
  if (role_lease_.revision == 0 || stored.value != configuration_text_) {
    if (auto loaded = load_configuration(stored.value); !loaded) return loaded;
    configuration_text_ = stored.value;
  }
  const std::string own_key = member_key(id_);
  const std::string members = options_.prefix + "members/";
  std::vector<std::string> records;
  listed_record_ = {};
  for (KeyValue& pair : pairs) {
    if (pair.key == own_key) listed_record_ = pair;
    if (pair.key.starts_with(members)) records.push_back(std::move(pair.value));
  }
  if (records != records_) {
    if (auto loaded = load_members(records); !loaded) return loaded;
    records_ = std::move(records);
  }
  role_lease_.revision = stored.revision;
  return {};
}

Result<void> LeasedMembership::check_continuity(const Configuration& next) const {
  const Configuration& last = configuration();
  if (role_lease_.revision == 0 || (next.store == last.store && next.epoch >= last.epoch))
    return {};
  return configuration_lost();
}

/// Works out what a read that began at `asked` entitles this member to.
void LeasedMembership::extend_role_lease(Time asked) {
  const Time now = worker_.now();
  const Duration lease = options_.lease;
  if (now - std::exchange(last_asked_at_, asked) > lease / 2) steady_since_ = now;
  const std::optional<unsigned> role = configuration().role_of(id_);
  if (role && !role_lease_.role) {
    const bool waits = configuration().roles[*role].inherited &&
                       !internal::is_removed(worker_.environment(), "successor's wait");
    role_lease_.serve_from = waits ? now + successor_wait(lease) : asked;
  } else if (!role && role_lease_.role) {
    role_lease_.deposed = true;
    role_lease_.serve_from = Time::max();
  }
  role_lease_.role = role;
  role_lease_.fresh_until = asked + serving_time(lease);
  if (role) role_lease_.serve_until = role_lease_.fresh_until;
  on_read(role_lease_, now >= steady_since_ + lease);
}

}  // namespace rocketnet::cluster
