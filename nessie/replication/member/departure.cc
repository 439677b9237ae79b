#include "replication/member/departure.h"

#include <algorithm>

#include "replication/membership/resize_rules.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kProbeInterval = std::chrono::milliseconds(100);
constexpr Duration kDeparturePollInterval = std::chrono::milliseconds(5);
/// For etcd and for writes under way. It goes on asking the other nodes if either takes longer.
constexpr Duration kDepartureStepTimeout = std::chrono::seconds(1);
/// Lets the writes that homes have already sent to this node be acknowledged.
constexpr Duration kWriteSettleTime = std::chrono::milliseconds(50);
/// Lets busy clients learn of the change, so that the node does not end with their requests unread.
constexpr Duration kClientNoticeTime = std::chrono::milliseconds(250);

rocketnet::Failure waiting(std::string text) { return fail(Errc::kWouldBlock, std::move(text)); }

}  // namespace

Departure::Departure(NodeContext& context, Peers& peers, std::deque<ReplicatedShard>& shards,
                     std::function<Member()> self, const std::set<MemberId>& probers)
    : context_(context), peers_(peers), shards_(shards), self_(std::move(self)), probers_(probers) {
  context.scheduler.spawn(run());
}

Result<void> Departure::outcome() const {
  if (harmless_ || store_stops_ || released_) return {};
  return fail(Errc::kLost, "the node has ended although " +
                               std::string(harmless_.error().message()) +
                               "; `nessie status` shows what is lost");
}

void Departure::stop_waiting() {
  must_end_ = true;
  set_stopped(true);
}

void Departure::note_released(unsigned group) {
  released_groups_.insert(group);
  released_ = released_ || released_groups_.size() == shards_.size();
}

void Departure::set_stopped(bool stopped) {
  for (ReplicatedShard& shard : shards_) shard.set_stopped(stopped);
}

bool Departure::idle() const { return std::ranges::all_of(shards_, &ReplicatedShard::idle); }

Task<> Departure::run() {
  // The membership takes no role once it has heard that the node is stopping, and this waits for
  // that. Nor may a resize that counts on the node give it one.
  co_await context_.pause({});
  const Membership::Edit withdraw = [](ClusterConfig& config) {
    end_attempt(config);
    return Result<void>();
  };
  co_await amend(withdraw);
  if (context_.config().durable) {
    if (context_.term != 0) co_await stop_writes();
    if (!shards_.empty() && !must_end_) co_await context_.pause(kClientNoticeTime);
    harmless_ = progress_ = {};
    co_return;
  }
  if (context_.term == 0 && !context_.membership.view()->role) {
    harmless_ = progress_ = {};
    co_return;
  }
  if (context_.view->present.size() > 1 || context_.config().roles.size() > 1) {
    co_await context_.pause(kStopSignalSpread);
  }
  while (!store_stops_) {
    const bool last = must_end_;
    const ProbeResults found = co_await probe_members(0);
    if (everyone_stops(found)) co_await stop_store(found);
    if (store_stops_) break;
    harmless_ = check_harmless(found);
    if (found.view->deposed) {
      const Result<void> succeeded = check_succeeded(found);
      if (succeeded) break;
      progress_ = succeeded;
    } else if (resignation_ && found.view->config.epoch == resignation_epoch_) {
      progress_ = waiting("it waits for etcd to record that it has given its role up");
      if (!last) co_await amend(resignation_);
    } else if (!last) {
      resignation_ = nullptr;
      donating_ = false;
      const Result<Plan> planned = plan(found);
      if (planned) co_await give_role_up();
      if (!planned) progress_ = fail(planned.error());
      if (!resignation_ && !must_end_) set_stopped(false);
    }
    if (last) break;
    co_await context_.pause(kProbeInterval);
  }
  if (store_stops_) {
    rocketnet::log(rocketnet::LogLevel::kInfo, "the whole store is stopping; its keys end with it");
  } else if (!shards_.empty() && !must_end_) {
    co_await context_.pause(kClientNoticeTime);
  }
  progress_ = {};
}

Task<Departure::ProbeResults> Departure::probe_members(std::uint32_t flags) {
  ProbeResults found{context_.view, {}};
  found.members = co_await peers_.probe_members(flags);
  found.members.push_back(self_());
  co_return found;
}

// Whether it worked is read from the view, since one that failed may have taken effect.
Task<> Departure::amend(Membership::Edit edit) {
  if (std::exchange(amending_, true)) co_return;
  context_.membership.amend(std::move(edit), [this](const Result<void>&) { amending_ = false; });
  for (const Time deadline = context_.worker.now() + kDepartureStepTimeout;
       amending_ && context_.worker.now() < deadline;) {
    co_await context_.pause(kDeparturePollInterval);
  }
}

// The last node of a larger store is not enough: the others may be in the middle of a restart.
bool Departure::everyone_stops(const ProbeResults& probed) const {
  // A node that seems to be alone first hears from etcd whether a spare has just started.
  const bool lone = probed.view->config.roles.size() == 1 && !amending_;
  const std::shared_ptr<const MembershipView> latest = context_.membership.view();
  const std::vector<MemberId> dead = peers_.dead();
  const auto stops = [&](MemberId id) {
    const Member* const member = find_member(probed.members, id);
    return member != nullptr ? member->condition.stopping
                             : id == 0 || std::ranges::count(dead, id) != 0;
  };
  return (probed.members.size() > 1 || lone) &&
         std::ranges::all_of(latest->present, stops, &Member::id) &&
         std::ranges::all_of(latest->config.roles, stops, &Role::holder);
}

Task<> Departure::stop_store(ProbeResults probed) {
  store_stops_ = true;
  std::ignore = co_await peers_.probe_members(ProbeRequest::kStoreStops);
  // Nodes that start later, at whatever addresses, then need not wonder whether these might return.
  // It is named since GCC 12 destroys a lambda's captures twice inside a `co_await`.
  const Membership::Edit vacate_all = [before = probed.view](ClusterConfig& config) {
    for (unsigned role = 0; role < config.roles.size(); ++role) {
      const MemberId holder = config.roles[role].holder;
      if (holder != 0 && holder == before->config.roles[role].holder) config.vacate(role);
    }
    return Result<void>();
  };
  co_await amend(vacate_all);
}

bool Departure::has_idle_spare(const ProbeResults& probed) const {
  return std::ranges::any_of(probed.members, [&](const Member& member) {
    return !probed.view->config.role_of(member.id) && !member.condition.stopping &&
           probers_.contains(member.id) && !probed.view->is_unreachable(member.id);
  });
}

Result<void> Departure::check_harmless(const ProbeResults& probed) const {
  const ClusterConfig& config = probed.view->config;
  if (probed.members.back().condition.has_unprotected_keys() && !context_.accepts_loss()) {
    return waiting("its keys under the scheme none would be lost");
  }
  if (std::ranges::any_of(shards_, &ReplicatedShard::depends_on_donor)) {
    return waiting("the keys that it is being handed would be lost");
  }
  return check_recoverable(config, probed.members, probed.view->deposed ? 0 : only(context_.role));
}

Result<Departure::Plan> Departure::plan(const ProbeResults& probed) const {
  const ClusterConfig& config = probed.view->config;
  if (context_.term == 0) return fail(asking_the_others());
  const bool spare = has_idle_spare(probed);
  const bool all_answer = std::ranges::all_of(config.roles, [&](const Role& role) {
    return find_member(probed.members, role.holder) != nullptr;
  });
  // While the store can repair itself, it is let finish, which keeps its margin for real failures.
  // That could take for ever if this node is what holds the repair up.
  const bool hinders = probed.view->is_unreachable(context_.membership.id()) ||
                       std::ranges::any_of(shards_, &ReplicatedShard::failed);
  if ((spare || all_answer) && !hinders) {
    if (const Result<void> repaired = check_repaired(config, probed.members); !repaired) {
      return waiting("it waits for the store's repair: " + std::string(repaired.error().message()));
    }
    if (spare && !shards_.empty()) return Plan::kDonate;
  }
  const Result<void> harmless = check_harmless(probed);
  if (harmless) return Plan::kVacate;
  return waiting(std::string(harmless.error().message()) +
                 "; it waits for another node to be started with this --etcd");
}

Task<> Departure::stop_writes() {
  set_stopped(true);
  std::ignore = co_await peers_.probe_members(ProbeRequest::kHoldWrites);
  co_await context_.pause(kWriteSettleTime);
  for (const Time deadline = context_.worker.now() + kDepartureStepTimeout;
       !idle() && context_.worker.now() < deadline;) {
    co_await context_.pause(kDeparturePollInterval);
  }
}

// Writes may have changed the answer, so they are stopped and it is asked again.
Task<> Departure::give_role_up() {
  co_await stop_writes();
  const ProbeResults found = co_await probe_members(0);
  const Result<Plan> planned = plan(found);
  const bool final = idle() && found.members.back().condition.restored;
  if (!planned || must_end_ || store_stops_ || (*planned == Plan::kDonate && !final)) co_return;

  donating_ = *planned == Plan::kDonate;
  resignation_epoch_ = found.view->config.epoch;
  std::vector<unsigned> final_depths;  // By group.
  for (const ReplicatedShard& shard : shards_) {
    if (final) final_depths.push_back(shard.depths());
  }
  resignation_ = [self = found.members.back(), role = context_.role, epoch = resignation_epoch_,
                  donating = donating_, final_depths](ClusterConfig& config) {
    if (config.epoch != epoch || config.roles[role].holder != self.id) return Result<void>();
    config.vacate(role);
    if (donating) {
      config.roles[role].donor = self.id;
      config.roles[role].donor_address = self.address;
    }
    // A depth that is no longer used would make the successor report a loss that never was.
    for (unsigned group = 0; group < final_depths.size(); ++group) {
      ToleranceRecord& record = config.tolerance_records[config.shard_of(role, group)];
      ++record.edition;
      record.depths = final_depths[group];
    }
    return Result<void>();
  };
  co_await amend(resignation_);
}

Result<void> Departure::check_succeeded(const ProbeResults& probed) {
  const Role& role = probed.view->config.roles[context_.role];
  if (released_) return {};
  if (role.donor != context_.membership.id()) {
    // What has failed since it gave up a role that nothing depended on is not its doing.
    if (resignation_ && !donating_) harmless_ = {};
    return {};
  }
  const Member* const successor = find_member(probed.members, role.holder);
  released_ = successor != nullptr && successor->condition.restored;
  if (released_) return {};
  if (role.holder != 0) return waiting("it is handing its keys over to " + role.address);
  if (has_idle_spare(probed)) return waiting("it waits for a spare to take its role");
  if (harmless_) return {};
  return waiting("its spare has gone; it waits for another node to be started with this --etcd");
}

}  // namespace nessie::internal
