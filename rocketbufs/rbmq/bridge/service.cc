#include "rbmq/bridge/service.h"

namespace rbmq::internal::bridge {

// It cannot wait for a task: the topic's creator is answered next, and may publish at once.
BridgeService::BridgeService(Context context, replication::Node& node)
    : context_(std::move(context)),
      node_(node),
      on_change_(node.changed(), [this] { context_.tasks.run_now([this] { follow_topics(); }); }) {
  follow_topics();
}

void BridgeService::follow_topics() {
  std::vector<std::string> deleted;
  std::vector<std::pair<std::string, TopicId>> created;
  auto known = topics_.begin();
  for (const auto& [name, topic] : node_.metadata().topics) {
    if (topic.is_internal) continue;
    for (; known != topics_.end() && known->first < name; ++known) deleted.push_back(known->first);
    const bool is_known = known != topics_.end() && known->first == name;
    if (!is_known || known->second != topic.id) created.emplace_back(name, topic.id);
    if (is_known) ++known;
  }
  for (; known != topics_.end(); ++known) deleted.push_back(known->first);
  for (const std::string& name : deleted) set_stored(name, 0);
  for (const auto& [name, id] : created) set_stored(name, id);
}

/// An `id` may replace that of an earlier topic of the same name.
void BridgeService::set_stored(const std::string& topic, TopicId id) {
  context_.router.set_stored(topic, id);
  if (topics_.erase(topic) > 0) feeds_.on_deleted(topic);
  for (auto member = members_.lower_bound({topic, nullptr});
       member != members_.end() && member->first == topic; ++member) {
    member->second->set_stored(id != 0);
  }
  if (id == 0) return;
  topics_.emplace(topic, id);
  feeds_.on_created(topic);
  context_.hooks.on_stored(topic);
}

void BridgeService::add_member(const std::string& topic,
                               const std::shared_ptr<MemberProxy>& member) {
  members_.emplace(topic, member);
  member->set_stored(topics_.contains(topic));
}

void BridgeService::remove_member(const std::string& topic,
                                  const std::shared_ptr<MemberProxy>& member) {
  members_.erase({topic, member});
}

void BridgeService::stop_members() {
  context_.members_are_stopped = true;
  for (const auto& [topic, member] : members_) member->schedule();
}

void BridgeService::call_group_service(const GroupCall& call, const Bridge::Counted& done) {
  constexpr std::size_t kMaxGroupCalls = 256;
  if (group_calls_.size() == kMaxGroupCalls)
    return done(fail(Errc::kLimit, "256 groups are being created or deleted; try again later"));
  native::ClientSetup setup = context_.self;
  setup.give_up_after = context_.request_timeout;
  const auto place = group_calls_.emplace(group_calls_.end());
  *place = call(setup, [this, place, done](const Result<std::uint64_t>& outcome) {
    context_.tasks.post([this, place, done, outcome] {
      group_calls_.erase(place);
      done(outcome);
    });
  });
}

Result<void> BridgeService::drain() {
  const auto is_settled = [](const auto& entry) { return entry.second->is_settled(); };
  if (std::ranges::all_of(members_, is_settled) && group_calls_.empty()) return {};
  return fail(Errc::kWouldBlock, "subscribers' acknowledgements are not yet committed");
}

}  // namespace rbmq::internal::bridge
