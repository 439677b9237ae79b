#pragma once

#include <list>
#include <set>

#include "rbmq/bridge/feed_table.h"
#include "rbmq/bridge/member_proxy.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::bridge {

/// The bridge's part on the first worker. It follows which topics are stored, and owns the feeds
/// and the members. Its own calls are for tasks.
class BridgeService final : public Service {
 public:
  /// Starts a call of the group service, given its callback.
  using GroupCall = std::function<Pending(const native::ClientSetup&, const Bridge::Counted&)>;

  BridgeService(Context context, replication::Node& node);

  [[nodiscard]] Context& context() { return context_; }
  [[nodiscard]] FeedTable& feeds() { return feeds_; }

  void add_member(const std::string& topic, const std::shared_ptr<MemberProxy>& member);
  void remove_member(const std::string& topic, const std::shared_ptr<MemberProxy>& member);
  void stop_members();
  void call_group_service(const GroupCall& call, const Bridge::Counted& done);

  // These two may run inside any call to RocketBufs, so they change nothing and take no lock.
  [[nodiscard]] Result<void> drain() override;
  void add_metrics(rocketnet::Metrics& metrics) const override { feeds_.add_metrics(metrics); }

 private:
  void follow_topics();
  void set_stored(const std::string& topic, TopicId id);

  Context context_;
  replication::Node& node_;
  TopicIds topics_;
  FeedTable feeds_{context_, topics_};
  std::set<std::pair<std::string, std::shared_ptr<MemberProxy>>> members_;  ///< By topic.
  std::list<Pending> group_calls_;
  Observer on_change_;
};

}  // namespace rbmq::internal::bridge
