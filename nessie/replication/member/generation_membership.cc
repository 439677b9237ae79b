#include "replication/member/generation_membership.h"

namespace nessie::internal {

std::shared_ptr<const MembershipView> GenerationMembership::view() const {
  const std::shared_ptr<const MembershipView> latest = store_.view();
  if (std::exchange(source_, latest) == latest) return shown_;
  const ClusterConfig& config = latest->config;
  if (config.generation == generation_) return shown_ = latest;

  const bool coming = config.resizing() && config.resize.attempt == generation_;
  auto view = std::make_shared<MembershipView>(coming ? *latest : *shown_);
  if (coming) view->config = config.resized();
  view->role = coming ? view->config.role_of(id()) : std::nullopt;
  view->deposed = !coming;
  view->serve_from = Time::max();
  return shown_ = std::move(view);
}

void GenerationMembership::report(const NodeCondition& condition,
                                  const std::vector<MemberId>& dead) {
  condition_ = condition;
  dead_ = dead;
  on_report_();
}

void GenerationMembership::amend(Edit edit, Done done) {
  const auto edit_generation = [generation = generation_,
                                edit = std::move(edit)](ClusterConfig& config) -> Result<void> {
    if (config.generation == generation) return edit(config);
    if (!config.resizing() || config.resize.attempt != generation) {
      return fail(Errc::kPeerLost, "unavailable: the store has just been resized");
    }
    ClusterConfig next = config.resized();
    return edit(next).map([&] { config.resize.tolerance_records = next.tolerance_records; });
  };
  store_.amend(edit_generation, [alive = std::weak_ptr(lifetime_),
                                 done = std::move(done)](const Result<void>& result) {
    if (!alive.expired()) done(result);
  });
}

}  // namespace nessie::internal
