#include "replication/member/cluster_node.h"

#include <fmt/core.h>

#include <algorithm>

#include "format/address.h"
#include "replication/membership/resize_rules.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

/// How often the configuration is read while clients wait for the end of a resize.
constexpr Duration kSwitchPollInterval = std::chrono::milliseconds(10);
/// And before that, however long the lease is, so that the homes pause together.
constexpr Duration kReadyPollInterval = std::chrono::milliseconds(200);
constexpr int kLingerLeases = 5;

}  // namespace

ClusterNode::ClusterNode(NodeSetup setup, Host host, Membership& membership,
                         std::vector<ShardRegion> regions)
    : setup_(std::move(setup)), host_(std::move(host)), membership_(membership) {
  current_ = std::make_unique<Generation>(*this, view_->config.generation);
  current_->member =
      std::make_unique<ClusterMember>(setup_, current_->membership, std::move(regions));
  if (!view_->role) rocketnet::log(rocketnet::LogLevel::kInfo, "spare");
}

void ClusterNode::report() {
  NodeCondition condition = current_->membership.condition();
  if (done_step_) {
    condition.resize_attempt = next_->membership.generation();
    condition.resize_step = *done_step_;
  }
  membership_.report(condition, current_->membership.dead());
}

bool ClusterNode::follow_view() {
  const bool was_retired = std::exchange(view_, membership_.view())->retired;
  const ClusterConfig& config = view_->config;
  if (config.generation != current_->membership.generation()) switch_generation();
  if (next_ && !(config.resizing() && config.resize.attempt == next_->membership.generation())) {
    done_step_.reset();
    migration_.reset();
    next_.reset();
    report();
  }
  const bool stays = member().follow_view();
  if (config.resizing() && !next_ && !view_->deposed && !draining_) begin_attempt();
  if (next_ && next_->member) std::ignore = next_->member->follow_view();
  if (view_->retired && !was_retired) {
    rocketnet::log(rocketnet::LogLevel::kInfo, "this node is retired, and may be stopped");
  }
  if (setup_.directory != nullptr) {
    setup_.directory->keep_only({config.generation,
                                 config.resizing() ? config.resize.attempt : config.generation,
                                 (previous_ ? previous_ : current_)->membership.generation()});
  }
  return stays || previous_ || view_->retired || draining_;
}

void ClusterNode::switch_generation() {
  const ClusterConfig& config = view_->config;
  drop_previous();
  done_step_.reset();
  migration_.reset();
  std::vector<ShardRegion> regions = member().take_regions();
  previous_ = std::move(current_);
  previous_until_ = setup_.worker.now() + kLingerLeases * config.lease;
  std::ignore = previous_->member->follow_view();
  for (ReplicatedShard& shard : previous_->member->homes()) {
    shard.restrict({.paused = true, .frozen = true});
    host_.for_each_caller(shard.shard(), [](Caller& caller) { caller.notify(ClosingNotice{}); });
  }

  current_ = std::move(next_);
  const bool has_role = view_->role && config.roles[*view_->role].since == config.generation;
  if (!has_role || !current_ || !current_->member) {
    current_ = std::make_unique<Generation>(*this, config.generation);
    current_->member =
        std::make_unique<ClusterMember>(setup_, current_->membership, std::move(regions));
  }
  dropped_ = view_->deposed;
  rocketnet::log(
      rocketnet::LogLevel::kInfo,
      fmt::format("the store now has {} data nodes, and this one has {}", config.data_nodes,
                  view_->role ? "role " + config.name_of(*view_->role) : "no role"));
  if (draining_) std::ignore = member().drain();
  if (ending_) std::ignore = member().begin_stop();
  report();
}

void ClusterNode::drop_previous() {
  if (!previous_) return;
  for (const Shard* const shard : previous_->member->shards()) {
    host_.for_each_caller(*shard, [](Caller& caller) {
      caller.close(Error(Errc::kClosed, "the store has been resized"));
    });
  }
  previous_.reset();
}

void ClusterNode::begin_attempt() {
  const ClusterConfig& config = view_->config;
  next_ = std::make_unique<Generation>(*this, config.resize.attempt);
  next_made_ = {};
  if (const std::optional<unsigned> role = next_->membership.view()->role) {
    Result<std::vector<ShardRegion>> regions;
    if (*role < config.resize.data_nodes) regions = host_.make_regions();
    if (!regions) {
      next_made_ = fail(regions.error());
      return;
    }
    next_->member = std::make_unique<ClusterMember>(setup_, next_->membership, std::move(*regions));
  }
  if (member().homes().empty()) return;
  migration_ = std::make_unique<Migration>(
      setup_.worker, setup_.options, next_->membership, member().homes(), view_->role.value(),
      config.data_nodes * config.groups, demands_tls({setup_.address}));
}

void ClusterNode::amend_attempt(std::function<void(ClusterConfig&)> edit) {
  if (std::exchange(amending_, true)) return;
  membership_.amend(
      [attempt = next_->membership.generation(), edit = std::move(edit)](ClusterConfig& config) {
        if (config.resizing() && config.resize.attempt == attempt) edit(config);
        return Result<void>();
      },
      [this](const Result<void>&) { amending_ = false; });
}

void ClusterNode::advance_attempt() {
  const Resize& resize = view_->config.resize;
  if (migration_) attempt_due_ = migration_->advance(resize);
  if (next_->member) next_->member->advance();

  Result<void> outcome = next_made_;
  if (outcome && next_->member) outcome = next_->member->disk_status();
  if (outcome && migration_) outcome = migration_->outcome();
  if (!outcome) {
    const std::string why(outcome.error().message());
    return amend_attempt([why](ClusterConfig& config) { fail_resize(config, why); });
  }
  if (migration_ && migration_->overdue()) {
    amend_attempt([round = resize.step / Resize::kPhases](ClusterConfig& config) {
      config.resize.step = std::max(config.resize.step, (round + 1) * Resize::kPhases);
    });
  }
  const bool has_part = migration_ || next_->member;
  const bool done =
      (!next_->member || next_->member->formed()) && (!migration_ || migration_->step_done());
  // The homes of this generation take every step. The others need only be there.
  const std::uint64_t step = migration_ ? resize.step : 0;
  if (has_part && done && std::exchange(done_step_, step) != step) report();

  const Time now = setup_.worker.now();
  const bool copying = resize.phase() == Resize::Phase::kCopying;
  if (!has_part || (copying && !done)) return;
  if (!copying) refresh_at_ = std::min(refresh_at_, now + kSwitchPollInterval);
  if (now >= refresh_at_) {
    refresh_at_ = now + (copying ? kReadyPollInterval : kSwitchPollInterval);
    membership_.refresh();
  }
  attempt_due_ = std::min(attempt_due_, refresh_at_);
}

void ClusterNode::advance() {
  member().advance();
  attempt_due_ = Time::max();
  if (next_) advance_attempt();
  if (!previous_) return;
  previous_->member->advance();
  const auto is_joined = [](ReplicatedShard& shard) {
    return shard.shard().index().counts.sessions > 0;
  };
  if (std::ranges::none_of(previous_->member->homes(), is_joined) ||
      setup_.worker.now() >= previous_until_) {
    drop_previous();
  }
}

Duration ClusterNode::time_to_next_deadline() {
  Duration left = member().time_to_next_deadline();
  if (next_ && next_->member) left = std::min(left, next_->member->time_to_next_deadline());
  if (attempt_due_ == Time::max()) return left;
  return std::clamp<Duration>(attempt_due_ - setup_.worker.now(), {}, left);
}

bool ClusterNode::handle(Caller& caller, const RpcMessage& message) {
  if (const auto request = message.as<ResizeRequest>()) {
    answer_resize(Responder(caller, message), *request, message.body);
    return true;
  }
  const std::optional<Envelope> from = envelope_of(message);
  const bool for_next =
      from && next_ && next_->member && from->addressee == next_->membership.generation();
  const auto copy = message.as<CopyKeysRequest>();
  if (!copy) return (for_next ? *next_->member : member()).handle(caller, message);
  const Responder responder(caller, message);
  if (for_next && from->group < next_->member->homes().size()) {
    responder.respond(
        next_->member->homes()[from->group].import_keys(from->shard, *copy, message.body));
  } else {
    membership_.refresh();
    responder.refuse(Error(Errc::kPeerLost, "the node has no part in that resize"));
  }
  return true;
}

void ClusterNode::answer_resize(Responder responder, const ResizeRequest& request, Bytes body) {
  if (request.action == ResizeRequest::kProgress) return responder.respond(resize_report());
  const std::uint64_t ticket = ++last_ticket_;
  awaiting_change_.emplace(ticket, std::move(responder));
  membership_.amend(
      [this, request, address = std::string(text_of(body.first(std::min(body.size(), kKiB))))](
          ClusterConfig& config) -> Result<void> {
        const std::shared_ptr<const MembershipView> latest = membership_.view();
        if (request.action == ResizeRequest::kStatus) return {};
        if (request.action == ResizeRequest::kResize) {
          return request_resize(config, latest->present, request.data_nodes);
        }
        if (request.action != ResizeRequest::kRetire) return fail(unknown_request());
        return request_retirement(config, latest->present, address);
      },
      [this, ticket](const Result<void>& result) {
        awaiting_change_.extract(ticket).mapped().respond(
            result.map([this] { return resize_report(); }));
      });
}

std::string ClusterNode::resize_report() {
  const std::shared_ptr<const MembershipView> view = membership_.view();
  const ClusterConfig& config = view->config;
  ResizeReport report{config.data_nodes, config.resize.data_nodes};
  for (ReplicatedShard& shard : member().homes()) report.keys += shard.shard().index().all_keys();
  if (migration_) report.copied_keys = std::min(report.keys, migration_->copied_keys());
  std::string text = config.resize.failure;
  if (report.target != 0 && !config.resizing()) {
    const Result<std::vector<Role>> roles = plan_roles(config, view->present);
    if (!roles) text = roles.error().message();
  }
  return std::string(text_of(encode(report))) + text;
}

Result<void> ClusterNode::check_ready() const {
  if (view_->config.resize.data_nodes == 0) return member().check_ready();
  return fail(Errc::kWouldBlock, "the store is being resized");
}

Result<void> ClusterNode::drain() {
  draining_ = true;
  return member().drain();
}

Duration ClusterNode::begin_stop() {
  draining_ = ending_ = true;
  return member().begin_stop();
}

}  // namespace nessie::internal
