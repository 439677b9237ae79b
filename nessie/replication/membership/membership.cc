#include "replication/membership/membership.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "format/hash.h"
#include "protocol/description.h"
#include "replication/membership/etcd.h"
#include "rocketnet/log.h"

// Under /nessie/NAME/ lie `cluster_config`, and `members/ID` for each node, which holds its address
// and condition, and vanishes with its lease. That lease only says whom to suspect. It cannot say
// who may serve: etcd stretches leases when it elects a leader, and ends one early if it is told
// to.

namespace nessie::internal {
namespace {

using rocketnet::log;
using rocketnet::LogLevel;

constexpr std::size_t kMaxAmendments = 64;
/// A node cannot end during a call, however long its lease is.
constexpr Duration kMaxCallTime = std::chrono::seconds(5);

/// Everything is a fixed share of the lease, on which all nodes agree.
struct Timing {
  Duration lease;

  [[nodiscard]] Duration poll() const { return lease / 10; }
  [[nodiscard]] Duration keep_alive() const { return lease / 4; }
  [[nodiscard]] Duration call() const { return std::min(lease / 2, kMaxCallTime); }
  /// From a read that shows a new holder until it serves.
  [[nodiscard]] Duration handover() const { return lease / 2; }
  /// Shorter than that, for clocks whose rates differ by up to 2%.
  [[nodiscard]] Duration trust() const { return handover() - handover() / 50; }
};

Result<std::string> prefix_for(const std::string& name) {
  return check_store_name(name).map([&] { return "/nessie/" + name + "/"; });
}

std::string flags_of(const ClusterConfig& cluster_config) {
  return fmt::format("--data-nodes {} --redundant-nodes {} --lease {}s", cluster_config.data_nodes,
                     cluster_config.redundant_nodes, cluster_config.lease.count());
}

class EtcdMembership final : public Membership {
 public:
  EtcdMembership(Etcd etcd, std::string prefix, ClusterConfig proposed, std::string address,
                 bool accepts_loss, std::function<void()> on_news)
      : etcd_(std::move(etcd)),
        prefix_(std::move(prefix)),
        proposed_(std::move(proposed)),
        timing_{proposed_.lease},
        address_(std::move(address)),
        accepts_loss_(accepts_loss),
        on_news_(std::move(on_news)) {}

  ~EtcdMembership() override {
    tell([this] { stopping_ = true; });
    if (thread_.joinable()) thread_.join();
    if (lease_ != 0) (void)etcd_.revoke(lease_);  // If this fails, it lapses.
  }

  Result<void> start(Time deadline) {
    for (Result<void> joined = turn(); !joined; joined = turn()) {
      if (joined.error().code() != Errc::kRefused || Clock::now() >= deadline) return joined;
      std::this_thread::sleep_for(std::min<Duration>(timing_.poll(), std::chrono::seconds(1)));
    }
    thread_ = std::thread([this] { run(); });
    return {};
  }

  [[nodiscard]] MemberId id() const override { return id_; }

  [[nodiscard]] std::shared_ptr<const MembershipView> standing() const override {
    const std::lock_guard lock(mutex_);
    return published_;
  }

  void refresh() override {
    tell([this] { hurry_ = true; });
  }

  void report(const NodeCondition& condition, const std::vector<MemberId>& dead) override {
    const std::lock_guard lock(mutex_);
    if (reported_.condition == condition && reported_.dead == dead) return;
    reported_ = {condition, dead};
    hurry_ = true;
    wake_.notify_one();
  }

  void amend(Edit edit, Done done) override {
    bool queued = false;
    tell([&] {
      queued = amendments_.size() < kMaxAmendments;
      if (queued) amendments_.push_back({std::move(edit), done, Clock::now() + timing_.lease});
    });
    if (!queued) done(fail(Errc::kLimit, "too many changes of scheme are waiting; try again"));
  }

 private:
  struct ConfigChange {
    Edit edit;
    Done done;
    Time deadline;
  };

  struct Report {
    NodeCondition condition;
    std::vector<MemberId> dead;
  };

  template <class Change>
  void tell(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    wake_.notify_one();
  }

  [[nodiscard]] std::string cluster_config_key() const { return prefix_ + "charter"; }
  [[nodiscard]] std::string member_key(MemberId member) const {
    return fmt::format("{}members/{:016x}", prefix_, member);
  }

  void run() {
    std::unique_lock lock(mutex_);
    for (Time next = Clock::now() + timing_.poll();;) {
      wake_.wait_until(lock, next, [this] { return stopping_ || hurry_ || !amendments_.empty(); });
      if (stopping_) return;
      hurry_ = false;
      own_ = reported_;
      std::optional<ConfigChange> amendment;
      if (!amendments_.empty()) {
        amendment = std::move(amendments_.front());
        amendments_.pop_front();
      }
      lock.unlock();
      next = Clock::now() + timing_.poll();
      log_trouble(turn());
      if (amendment) amendment->done(apply(*amendment));
      lock.lock();
    }
  }

  /// Logs the start and the end of an outage, and any change in its kind.
  void log_trouble(const Result<void>& outcome) {
    const auto trouble = outcome ? std::nullopt : std::optional(outcome.error().code());
    if (std::exchange(trouble_, trouble) == trouble) return;
    log(LogLevel::kWarning, outcome ? "etcd answers again"
                                    : fmt::format("{}; this node cannot serve for long without it",
                                                  outcome.error().message()));
  }

  Result<void> turn() {
    // The read matters more, so it goes ahead even if the lease could not be kept alive.
    const Result<void> kept = keep_alive();
    return read()
        .and_then([this] { return enrol(); })
        .and_then([this] { return tick_roles(); })
        .and_then([this] { return publish_condition(); })
        .and_then([&] { return kept; });
  }

  Result<void> keep_alive() {
    const Time now = Clock::now();
    if (lease_ == 0 || now < kept_alive_ + timing_.keep_alive()) return {};
    return etcd_.keep_alive(lease_).map([&](bool alive) {
      kept_alive_ = now;
      if (!alive) lease_ = 0;
    });
  }

  /// Also after a lapse: a node that nobody has replaced is still the holder, and has missed
  /// nothing.
  Result<void> enrol() {
    if (standing_.deposed || standing_.is_present(id_)) return {};
    kept_alive_ = steady_since_ = Clock::now();
    return etcd_.grant(proposed_.lease).and_then([this](Etcd::LeaseId lease) {
      lease_ = lease;
      return put_member(0);
    });
  }

  Result<void> publish_condition() {
    const Member* const listed = find_member(standing_.present, id_);
    if (listed == nullptr || lease_ == 0 || listed->condition == own_.condition) return {};
    return put_member(member_revision_);
  }

  /// The condition keeps a request that a stalled member of etcd held up from undoing a later one.
  Result<void> put_member(std::int64_t revision) {
    const Etcd::Unchanged same{member_key(id_), revision};
    return etcd_
        .put_if({&same, 1}, same.key, encode_member({id_, address_, own_.condition}), lease_)
        .and_then([this](bool) { return read(); });
  }

  Result<void> read() {
    const Time asked = Clock::now();
    const Result<std::vector<Etcd::Pair>> pairs = etcd_.list(prefix_);
    if (!pairs) return fail(pairs.error());
    const auto stored = std::ranges::find(*pairs, cluster_config_key(), &Etcd::Pair::key);
    if (stored == pairs->end()) return found_store();
    Result<ClusterConfig> cluster_config = decode_cluster_config(stored->value);
    if (!cluster_config) return fail(cluster_config.error());
    if (auto ours = check_continuity(*cluster_config, stored->revision); !ours) return ours;

    std::vector<Member> present;
    const std::string members = prefix_ + "members/";
    for (const auto& [key, value, revision] : *pairs) {
      if (!key.starts_with(members)) continue;
      std::optional<Member> member = decode_member(value);
      if (!member && standing_.revision == 0) {
        return fail(Errc::kProtocol,
                    "nodes of this store run another version of Nessie; stop them all first, or "
                    "found another store with --store");
      }
      if (!member || member->id == 0) continue;
      if (member->id == id_) member_revision_ = revision;
      present.push_back(std::move(*member));
    }
    standing_.cluster_config = std::move(*cluster_config);
    standing_.revision = stored->revision;
    standing_.present = std::move(present);
    take_stock(asked);
    return {};
  }

  Result<void> found_store() {
    if (standing_.revision != 0) return forgotten();
    const Etcd::Unchanged absent{cluster_config_key()};
    if (auto put =
            etcd_.put_if({&absent, 1}, cluster_config_key(), encode_cluster_config(proposed_));
        !put) {
      return fail(put.error());
    }
    return std::exchange(tried_founding_, true) ? forgotten() : read();
  }

  static rocketnet::Failure forgotten() {
    return fail(Errc::kNotFound,
                "etcd has lost the store's latest charter; give etcd its data back, or start all "
                "the nodes again as an empty store");
  }

  [[nodiscard]] Result<void> check_continuity(const ClusterConfig& cluster_config,
                                              std::int64_t revision) const {
    if (standing_.revision != 0 &&
        (cluster_config.store != standing_.cluster_config.store || revision < standing_.revision ||
         cluster_config.epoch < standing_.cluster_config.epoch)) {
      return forgotten();
    }
    if (proposed_.memory_bytes < cluster_config.memory_bytes ||
        proposed_.slots < cluster_config.slots) {
      return fail(
          Errc::kInvalidArgument,
          fmt::format("the store's nodes have {} of memory and {} index slots, and this one "
                      "has {} and {}; give it the same --memory and --keys",
                      rocketnet::format_size(cluster_config.memory_bytes), cluster_config.slots,
                      rocketnet::format_size(proposed_.memory_bytes), proposed_.slots));
    }
    if (flags_of(cluster_config) == flags_of(proposed_)) return {};
    return fail(
        Errc::kInvalidArgument,
        fmt::format("the store was founded with {}, not {}; give the same, or found another "
                    "with --store",
                    flags_of(cluster_config), flags_of(proposed_)));
  }

  /// Works out what a read that began at `asked` entitles this node to, and publishes it.
  void take_stock(Time asked) {
    const Time now = Clock::now();
    if (now - std::exchange(last_asked_, asked) > timing_.lease / 2) steady_since_ = now;
    const std::optional<unsigned> role = standing_.cluster_config.role_of(id_);
    if (role) {
      if (!standing_.role) {
        const bool inherited = standing_.cluster_config.roles[*role].inherited;
        standing_.serve_from = inherited ? now + timing_.handover() : asked;
      }
      standing_.serve_until = asked + timing_.trust();
    } else if (standing_.role) {
      standing_.deposed = true;
      standing_.serve_from = Time::max();
    }
    standing_.role = role;
    standing_.fresh_until = asked + timing_.trust();
    standing_.unreachable = find_unreachable(standing_.cluster_config, standing_.present);
    judge_holders(now);
    auto copy = std::make_shared<const MembershipView>(standing_);
    {
      const std::lock_guard lock(mutex_);
      published_ = std::move(copy);
    }
    on_news_();
  }

  /// Sorts the holders that are gone or unreachable by whether they may be replaced. When etcd
  /// returns from an outage every lease may lapse at once, so whoever is first back gives the
  /// holders time to enrol again, rather than discard their data.
  void judge_holders(Time now) {
    const ClusterConfig& cluster_config = standing_.cluster_config;
    const std::vector<MemberId> held_back = std::exchange(standing_.irreplaceable, {});
    replaceable_.clear();
    if (now < steady_since_ + timing_.lease) return;
    RoleSet failed = 0;
    RoleSet doubtful = 0;  // The leases of nodes that fail together do not lapse together.
    const std::vector<MemberId> unheard = own_.condition.unheard.value_or(std::vector<MemberId>());
    for (unsigned role = 0; role < cluster_config.roles.size(); ++role) {
      const MemberId holder = cluster_config.roles[role].holder;
      if (holder != 0 && (!standing_.is_present(holder) || standing_.is_unreachable(holder))) {
        failed |= only(role);
      }
      if (std::ranges::count(unheard, holder) != 0) doubtful |= only(role);
    }
    for (unsigned role = 0; role < cluster_config.roles.size(); ++role) {
      if ((failed & only(role)) == 0) continue;
      const Result<void> allowed = check_replaceable(role, failed | doubtful);
      if (allowed) {
        replaceable_.push_back(role);
        continue;
      }
      standing_.irreplaceable.push_back(cluster_config.roles[role].holder);
      if (std::ranges::count(held_back, cluster_config.roles[role].holder) != 0) continue;
      log(LogLevel::kWarning,
          fmt::format("node {} may be alive, and is not replaced since {}; bring it back, or give "
                      "it up with `nessie accept-loss`",
                      cluster_config.roles[role].address, allowed.error().message()));
    }
  }

  [[nodiscard]] Result<void> check_replaceable(unsigned role, RoleSet failed) const {
    const MemberId holder = standing_.cluster_config.roles[role].holder;
    const Member* const alive = find_member(standing_.present, holder);
    if (accepts_loss_ || (alive == nullptr && std::ranges::count(own_.dead, holder) != 0))
      return {};
    // Unprotected keys of a node that may be dead must not keep its protected ones unavailable.
    const bool only_unprotected = role < standing_.cluster_config.data_nodes &&
                                  standing_.cluster_config.inventories[role].depths == 1;
    if (alive != nullptr ? alive->condition.has_unprotected_keys() : only_unprotected) {
      return fail(Errc::kWouldBlock, "its keys under the scheme none would be lost");
    }
    return check_recoverable(standing_.cluster_config, standing_.present, failed);
  }

  /// Unless this is so, the spare would do no better than a holder that is alive but unreachable.
  [[nodiscard]] bool reached_by_homes() const {
    return std::ranges::all_of(standing_.present, [this](const Member& member) {
      return !watches(standing_.cluster_config, member.id, id_) ||
             standing_.is_unreachable(member.id) ||
             vouches_for(standing_.cluster_config, member, id_);
    });
  }

  /// One whose donor is waiting comes first, and then data roles.
  [[nodiscard]] std::optional<unsigned> role_to_take() const {
    if (own_.condition.stopping || standing_.is_unreachable(id_)) return std::nullopt;
    std::optional<unsigned> first;
    for (unsigned role = 0; role < standing_.cluster_config.roles.size(); ++role) {
      const Role& post = standing_.cluster_config.roles[role];
      if (post.holder == 0 && standing_.is_present(post.donor)) return role;
      const bool may_replace = std::ranges::count(replaceable_, role) != 0 &&
                               (!standing_.is_present(post.holder) || reached_by_homes());
      if (!first && (post.holder == 0 || may_replace)) first = role;
    }
    return first;
  }

  /// For a spare, the role to take. For a holder, the role to vacate.
  [[nodiscard]] std::optional<unsigned> role_to_change() const {
    const ClusterConfig& cluster_config = standing_.cluster_config;
    if (standing_.deposed || !standing_.is_present(id_)) return std::nullopt;
    if (!standing_.role) return role_to_take();
    const auto lapsed = std::ranges::find_if(replaceable_, [&](unsigned role) {
      return !standing_.is_present(cluster_config.roles[role].holder);
    });
    if (lapsed == replaceable_.end()) return std::nullopt;
    const bool no_spare = std::ranges::all_of(standing_.present, [&](const Member& member) {
      return cluster_config.role_of(member.id).has_value();
    });
    const bool few_gone = standing_.present.size() >= cluster_config.data_nodes;
    return no_spare && few_gone && cluster_config.formed() ? std::optional(*lapsed) : std::nullopt;
  }

  Result<void> tick_roles() {
    // A transaction fails if another node changed the cluster config first, or if the holder came
    // back.
    for (std::size_t tries = 0; tries <= proposed_.roles.size(); ++tries) {
      const std::optional<unsigned> role = role_to_change();
      if (!role) break;
      ClusterConfig next = standing_.cluster_config;
      const Role before = next.roles[*role];
      next.roles[*role] = {standing_.role ? 0 : id_, standing_.role ? "" : address_, ++next.epoch,
                           before.since != 0};
      if (before.holder == 0) {
        next.roles[*role].donor = before.donor;
        next.roles[*role].donor_address = before.donor_address;
      }
      std::vector<Etcd::Unchanged> conditions{{cluster_config_key(), standing_.revision}};
      if (!standing_.is_present(before.holder)) conditions.push_back({member_key(before.holder)});
      auto tried = etcd_.put_if(conditions, cluster_config_key(), encode_cluster_config(next))
                       .and_then([this](bool) { return read(); });
      if (!tried) return tried;
    }
    return {};
  }

  Result<void> apply(const ConfigChange& amendment) {
    const auto unanswered = [](const Error& error) {
      return fail(Errc::kTimeout, std::string(error.message()));
    };
    while (Clock::now() < amendment.deadline) {
      // Others may keep changing the cluster config for as long as the lease lasts.
      std::ignore = keep_alive();
      if (auto fresh = read(); !fresh) return unanswered(fresh.error());
      ClusterConfig next = standing_.cluster_config;
      if (auto edited = amendment.edit(next); !edited || next == standing_.cluster_config)
        return edited;
      const Etcd::Unchanged same{cluster_config_key(), standing_.revision};
      const Result<bool> put =
          etcd_.put_if({&same, 1}, cluster_config_key(), encode_cluster_config(next));
      if (!put) return unanswered(put.error());
      if (auto fresh = read(); !fresh) return unanswered(fresh.error());
      // A request that went to two members of etcd may be refused by one since the other took it.
      if (*put || standing_.cluster_config == next) return {};
    }
    return fail(Errc::kTimeout, "etcd did not take the change in time; check that it is running");
  }

  // The thread's own.
  Etcd etcd_;
  const std::string prefix_;
  const ClusterConfig proposed_;
  const Timing timing_;
  const MemberId id_ = entropy() | 1;
  const std::string address_;
  const bool accepts_loss_;
  const std::function<void()> on_news_;
  MembershipView standing_;
  Report own_;
  std::vector<unsigned> replaceable_;  ///< Roles, in order.
  std::int64_t member_revision_ = 0;
  Etcd::LeaseId lease_ = 0;
  Time kept_alive_{};
  Time last_asked_{};
  Time steady_since_{};  ///< Since then it has been enrolled, and has read etcd without a long gap.
  bool tried_founding_ = false;
  std::optional<Errc> trouble_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<const MembershipView> published_;
  std::deque<ConfigChange> amendments_;
  Report reported_;
  bool hurry_ = false;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace

bool MembershipView::is_present(MemberId member) const {
  return find_member(present, member) != nullptr;
}

bool MembershipView::is_unreachable(MemberId member) const {
  return std::ranges::count(unreachable, member) != 0;
}

Result<std::unique_ptr<Membership>> Membership::join(const ClusterOptions& options,
                                                     std::string address, Capacity capacity,
                                                     std::function<void()> on_news,
                                                     Duration timeout) {
  Result<std::string> prefix = prefix_for(options.name);
  if (!prefix) return fail(prefix.error());
  Result<ClusterConfig> cluster_config = first_cluster_config(options, capacity);
  if (!cluster_config) return fail(cluster_config.error());
  Result<Etcd> etcd = Etcd::open(options, Timing{options.lease}.call());
  if (!etcd) return fail(etcd.error());
  auto membership = std::make_unique<EtcdMembership>(std::move(*etcd), std::move(*prefix),
                                                     std::move(*cluster_config), std::move(address),
                                                     options.accept_loss, std::move(on_news));
  if (auto started = membership->start(rocketnet::deadline_after(timeout)); !started) {
    return fail(started.error());
  }
  return membership;
}

}  // namespace nessie::internal
