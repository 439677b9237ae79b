#include "replication/departure.h"

#include <algorithm>

#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kSurveyInterval = std::chrono::milliseconds(100);
constexpr Duration kDeparturePollInterval = std::chrono::milliseconds(5);
/// For etcd and for writes under way. It goes on asking the other nodes if either takes longer.
constexpr Duration kDepartureStepTimeout = std::chrono::seconds(1);
/// Lets the writes that homes have already sent to this node be acknowledged.
constexpr Duration kWriteSettleTime = std::chrono::milliseconds(50);
/// Lets busy clients learn of the change, so that the node does not end with their requests unread.
constexpr Duration kClientNoticeTime = std::chrono::milliseconds(250);

rocketnet::Failure waiting(std::string text) { return fail(Errc::kWouldBlock, std::move(text)); }

}  // namespace

Departure::Departure(NodeContext& site, Peers& peers, std::optional<ReplicatedShard>& shard,
                     std::function<Member()> self, const std::set<MemberId>& probers)
    : site_(site), peers_(peers), shard_(shard), self_(std::move(self)), probers_(probers) {
  site.scheduler.spawn(run());
}

Result<void> Departure::outcome() const {
  if (harmless_ || store_stops_ || released_) return {};
  return fail(Errc::kLost, "the node has ended although " +
                               std::string(harmless_.error().message()) +
                               "; `nessie status` shows what is lost");
}

void Departure::hurry() {
  hurried_ = true;
  if (shard_) shard_->set_stopped(true);
}

Task<> Departure::run() {
  // The membership takes no role once it has heard that we are stopping, and this waits for that.
  co_await site_.pause({});
  const Membership::Edit nothing = [](ClusterConfig&) { return Result<void>(); };
  co_await amend(nothing);
  if (site_.term == 0 && !site_.membership.standing()->role) {
    harmless_ = progress_ = {};
    co_return;
  }
  if (site_.standing->present.size() > 1 || site_.cluster_config().roles.size() > 1) {
    co_await site_.pause(kStopSignalSpread);
  }
  while (!store_stops_) {
    const bool last = hurried_;
    const BlockSnapshot found = co_await survey(0);
    if (everyone_stops(found)) co_await stop_store(found);
    if (store_stops_) break;
    harmless_ = check_harmless(found);
    if (found.standing->deposed) {
      const Result<void> succeeded = check_succeeded(found);
      if (succeeded) break;
      progress_ = succeeded;
    } else if (resignation_ && found.standing->cluster_config.epoch == resignation_epoch_) {
      progress_ = waiting("it waits for etcd to record that it has given its role up");
      if (!last) co_await amend(resignation_);
    } else if (!last) {
      resignation_ = nullptr;
      donating_ = false;
      const Result<Plan> planned = plan(found);
      if (planned) co_await give_role_up();
      if (!planned) progress_ = fail(planned.error());
      if (shard_ && !resignation_ && !hurried_) shard_->set_stopped(false);
    }
    if (last) break;
    co_await site_.pause(kSurveyInterval);
  }
  if (store_stops_) {
    rocketnet::log(rocketnet::LogLevel::kInfo, "the whole store is stopping; its keys end with it");
  } else if (shard_ && !hurried_) {
    co_await site_.pause(kClientNoticeTime);
  }
  progress_ = {};
}

Task<Departure::BlockSnapshot> Departure::survey(std::uint32_t flags) {
  BlockSnapshot found{site_.standing, {}};
  found.members = co_await peers_.survey(flags);
  found.members.push_back(self_());
  co_return found;
}

// Whether it worked is read from the standing, since one that failed may have taken effect.
Task<> Departure::amend(Membership::Edit edit) {
  if (std::exchange(amending_, true)) co_return;
  site_.membership.amend(std::move(edit), [this](const Result<void>&) { amending_ = false; });
  for (const Time deadline = site_.worker.now() + kDepartureStepTimeout;
       amending_ && site_.worker.now() < deadline;) {
    co_await site_.pause(kDeparturePollInterval);
  }
}

// The last node of a larger store is not enough: the others may be in the middle of a restart.
bool Departure::everyone_stops(const BlockSnapshot& survey) const {
  // A node that seems to be alone first hears from etcd whether a spare has just started.
  const bool lone = survey.standing->cluster_config.roles.size() == 1 && !amending_;
  const std::shared_ptr<const MembershipView> latest = site_.membership.standing();
  const std::vector<MemberId> dead = peers_.dead();
  const auto stops = [&](MemberId id) {
    const Member* const member = find_member(survey.members, id);
    return member != nullptr ? member->condition.stopping
                             : id == 0 || std::ranges::count(dead, id) != 0;
  };
  return (survey.members.size() > 1 || lone) &&
         std::ranges::all_of(latest->present, stops, &Member::id) &&
         std::ranges::all_of(latest->cluster_config.roles, stops, &Role::holder);
}

Task<> Departure::stop_store(BlockSnapshot survey) {
  store_stops_ = true;
  std::ignore = co_await peers_.survey(ProbeRequest::kStoreStops);
  // Nodes that start later, at whatever addresses, then need not wonder whether we might return.
  // It is named since GCC 12 destroys a lambda's captures twice inside a `co_await`.
  const Membership::Edit vacate_all = [before = survey.standing](ClusterConfig& cluster_config) {
    for (unsigned role = 0; role < cluster_config.roles.size(); ++role) {
      const MemberId holder = cluster_config.roles[role].holder;
      if (holder != 0 && holder == before->cluster_config.roles[role].holder)
        cluster_config.vacate(role);
    }
    return Result<void>();
  };
  co_await amend(vacate_all);
}

bool Departure::has_idle_spare(const BlockSnapshot& survey) const {
  return std::ranges::any_of(survey.members, [&](const Member& member) {
    return !survey.standing->cluster_config.role_of(member.id) && !member.condition.stopping &&
           probers_.contains(member.id) && !survey.standing->is_unreachable(member.id);
  });
}

Result<void> Departure::check_harmless(const BlockSnapshot& survey) const {
  const ClusterConfig& cluster_config = survey.standing->cluster_config;
  if (survey.members.back().condition.has_unprotected_keys() && !site_.accepts_loss()) {
    return waiting("its keys under the scheme none would be lost");
  }
  if (shard_ && shard_->depends_on_donor()) {
    return waiting("the keys that it is being handed would be lost");
  }
  return check_recoverable(cluster_config, survey.members,
                           survey.standing->deposed ? 0 : only(site_.role));
}

Result<Departure::Plan> Departure::plan(const BlockSnapshot& survey) const {
  const ClusterConfig& cluster_config = survey.standing->cluster_config;
  if (site_.term == 0) return fail(asking_the_others());
  const bool spare = has_idle_spare(survey);
  const bool all_answer = std::ranges::all_of(cluster_config.roles, [&](const Role& role) {
    return find_member(survey.members, role.holder) != nullptr;
  });
  // While the store can repair itself, it is let finish, which keeps its margin for real failures.
  // That could take for ever if this node is what holds the repair up.
  const bool hinders =
      survey.standing->is_unreachable(site_.membership.id()) || (shard_ && shard_->failed());
  if ((spare || all_answer) && !hinders) {
    if (const Result<void> whole = check_whole(cluster_config, survey.members); !whole) {
      return waiting("it waits for the store's repair: " + std::string(whole.error().message()));
    }
    if (spare && shard_) return Plan::kDonate;
  }
  const Result<void> harmless = check_harmless(survey);
  if (harmless) return Plan::kVacate;
  return waiting(std::string(harmless.error().message()) +
                 "; it waits for another node to be started with this --etcd");
}

// Writes may have changed the answer, so they are stopped and it is asked again.
Task<> Departure::give_role_up() {
  if (shard_) shard_->set_stopped(true);
  std::ignore = co_await peers_.survey(ProbeRequest::kHoldWrites);
  co_await site_.pause(kWriteSettleTime);
  for (const Time deadline = site_.worker.now() + kDepartureStepTimeout;
       shard_ && !shard_->idle() && site_.worker.now() < deadline;) {
    co_await site_.pause(kDeparturePollInterval);
  }
  const BlockSnapshot found = co_await survey(0);
  const Result<Plan> planned = plan(found);
  const bool final = shard_ && shard_->idle() && found.members.back().condition.restored;
  if (!planned || hurried_ || store_stops_ || (*planned == Plan::kDonate && !final)) co_return;

  donating_ = *planned == Plan::kDonate;
  resignation_epoch_ = found.standing->cluster_config.epoch;
  resignation_ = [self = found.members.back(), role = site_.role, epoch = resignation_epoch_,
                  donating = donating_, final](ClusterConfig& cluster_config) {
    if (cluster_config.epoch != epoch || cluster_config.roles[role].holder != self.id)
      return Result<void>();
    cluster_config.vacate(role);
    if (donating) {
      cluster_config.roles[role].donor = self.id;
      cluster_config.roles[role].donor_address = self.address;
    }
    // A depth that is no longer used would make the successor report a loss that never was.
    if (final) {
      ++cluster_config.inventories[role].edition;
      cluster_config.inventories[role].depths = self.condition.depths;
    }
    return Result<void>();
  };
  co_await amend(resignation_);
}

Result<void> Departure::check_succeeded(const BlockSnapshot& survey) {
  const Role& role = survey.standing->cluster_config.roles[site_.role];
  if (released_) return {};
  if (role.donor != site_.membership.id()) {
    // What has failed since it gave up a role that nothing depended on is not its doing.
    if (resignation_ && !donating_) harmless_ = {};
    return {};
  }
  const Member* const successor = find_member(survey.members, role.holder);
  released_ = successor != nullptr && successor->condition.restored;
  if (released_) return {};
  if (role.holder != 0) return waiting("it is handing its keys over to " + role.address);
  if (has_idle_spare(survey)) return waiting("it waits for a spare to take its role");
  if (harmless_) return {};
  return waiting("its spare has gone; it waits for another node to be started with this --etcd");
}

}  // namespace nessie::internal
