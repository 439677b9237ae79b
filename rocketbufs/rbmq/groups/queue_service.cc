#include "rbmq/groups/queue_service.h"

#include <fmt/core.h>

#include <list>

#include "rbmq/common/authorizer.h"
#include "rbmq/groups/dead_letters.h"
#include "rbmq/groups/group_table.h"

namespace rbmq::internal::groups {
namespace {

/// Empty if the group never writes to one.
std::string_view dead_letter_topic_of(const CoordinatedGroup& group) {
  const GroupInfo& info = group.durable.info();
  return info.max_deliveries > 0 ? std::string_view(info.dead_letter_topic) : std::string_view();
}

class QueueCoordinator final : public QueueService {
 public:
  QueueCoordinator(Worker& worker, replication::Node& node, native::ClientSetup self)
      : context_{worker, node, std::move(self)}, table_(context_) {}

  void accept(rocketnet::Connection connection) override {
    Session& session = sessions_.emplace_front(*this, std::move(connection));
    session.place = sessions_.begin();
  }
  [[nodiscard]] Result<void> drain() override { return table_.drain(); }
  void add_metrics(rocketnet::Metrics& metrics) const override { table_.add_metrics(metrics); }
  [[nodiscard]] std::vector<GroupPosition> positions() const override { return table_.positions(); }

 private:
  /// One caller's connection, from its request to its answer, or for as long as it is a member.
  class Session final : private MessageLink::Handler {
   public:
    Session(QueueCoordinator& owner, rocketnet::Connection connection)
        : owner_(owner),
          context_(owner.context_),
          link_(MessageLink::accept(context_.worker, std::move(connection),
                                    {.max_payload_bytes = kMaxQueueRequestBytes})),
          eviction_observer_([this] { on_evicted(); }),
          commit_observer_([this] { answer_once_created(); }) {
      link_->set_handler(*this);
    }

    std::list<Session>::iterator place;

   private:
    using Kind = QueueRequest::Kind;

    void on_message(std::uint16_t type, Bytes head, Bytes payload) override {
      const auto message = static_cast<QueueMessage>(type);
      if (has_ended_) return;  // It may have been sent before our last word arrived.
      if (member_ != nullptr && group_->dispatcher->on_message(*member_, message, head, payload))
        return;
      if (message == QueueMessage::kRequest && !std::exchange(has_asked_, true))
        return start(std::string(rocketnet::text_of(payload)));
      hang_up({Errc::kProtocol, "a message about a queue group was malformed or out of place"});
    }

    void on_room() override {
      if (member_ != nullptr) group_->dispatcher->on_room(*member_);
    }

    void on_stalled(bool stalled) override {
      if (!stalled) return on_room();
      // A large record that waits for it takes memory from the other groups.
      if (link_->unsent_bytes() > kMiB)
        hang_up({Errc::kTimeout, "the member stalled with a large record on its way"});
    }

    void on_closed(const Error& why) override {
      if (member_ != nullptr) group_->dispatcher->remove(*member_, why.code() != Errc::kClosed);
      destroy();
    }

    void destroy() {
      end();
      owner_.sessions_.erase(place);
    }

    void hang_up(const Error& why) {
      link_->close(why);
      on_closed(why);
    }

    void end() {
      if (std::exchange(member_, nullptr) != nullptr) --owner_.members_;
      has_ended_ = true;
      group_ = nullptr;
      eviction_observer_.stop();
      commit_observer_.stop();
      pending_ = {};
    }

    void refuse_with(const Refusal& why) {
      send(*link_, QueueMessage::kRefused, rocketnet::internal::encode(why.code),
           rocketnet::bytes_of(why.message));
      link_->connection().flush();
      end();
    }

    void accept_with(std::uint64_t value, std::string_view text = {}) {
      send(*link_, QueueMessage::kAccepted, rocketnet::internal::encode(value),
           rocketnet::bytes_of(text));
    }

    [[nodiscard]] Outcome<void> authorize() const {
      const Authorizer authorizer = Authorizer::of(link_->connection());
      return as_outcome(request_.kind >= Kind::kDelete
                            ? authorizer.check_group_deletion(request_.topic, request_.group)
                            : authorizer.check_member(request_.topic, request_.group),
                        Code::kGroupAuthorizationFailed);
    }

    /// `group` is null if the request is about to create it.
    [[nodiscard]] Result<void> authorize_dead_letters(const CoordinatedGroup* group) const {
      const Authorizer authorizer = Authorizer::of(link_->connection());
      if (group != nullptr) {
        const std::string_view name = dead_letter_topic_of(*group);
        if (name.empty() || request_.kind != Kind::kJoin) return {};
        return authorizer.check_dead_letters(Right::kWrite, name);
      }
      if (request_.settings.max_deliveries == 0) return {};
      const std::string usual = default_dead_letter_topic(request_.topic);
      const std::string& chosen = request_.settings.dead_letter_topic;
      const std::string& name = chosen.empty() ? usual : chosen;
      auto allowed = authorizer.check_dead_letters(Right::kWrite, name);
      if (!allowed || name == usual || context_.node.metadata().topics.contains(name))
        return allowed;
      // The broker would create it, so naming any topic would do for the right to create it.
      return authorizer.check_dead_letters(Right::kAdmin, name);
    }

    [[nodiscard]] const replication::TopicInfo* topic() const {
      const auto& topics = context_.node.metadata().topics;
      const auto found = topics.find(request_.topic);
      return found == topics.end() || found->second.is_internal ? nullptr : &found->second;
    }

    [[nodiscard]] Refusal no_topic() const {
      return {Code::kUnknownTopicOrPartition,
              fmt::format("there is no stored topic {}; make it with `rbmq topic create`",
                          rocketnet::quote(request_.topic))};
    }

    void start(const std::string& bytes) {
      Outcome<QueueRequest> request = decode_request(rocketnet::bytes_of(bytes));
      if (!request) return refuse_with(request.error());
      request_ = std::move(*request);
      if (const auto allowed = authorize(); !allowed) return refuse_with(allowed.error());
      // Only the coordinator may tell a member that its group is gone. Another broker may lag.
      if (request_.known_group == 0 && topic() == nullptr) return refuse_with(no_topic());
      pending_ = owner_.table_.find_coordinator(request_, [this](const Outcome<BrokerId>& found) {
        Directory directory{context_.node.id(), found.value_or(context_.node.id())};
        for (const auto& [id, broker] : context_.node.metadata().brokers)
          directory.addresses[id] = broker.endpoints.address;
        send(*link_, QueueMessage::kDirectory, {},
             rocketnet::bytes_of(encode_directory(directory)));
        if (!found) return refuse_with(found.error());
        *found == directory.self ? serve() : end();
      });
    }

    /// It runs again after each search for offsets, since anything may have changed meanwhile.
    void serve() {
      const Outcome<CoordinatedGroup*> found = owner_.table_.find(request_);
      if (!found) return refuse_with(found.error());
      CoordinatedGroup* const group = *found;
      const bool deletes = request_.kind >= Kind::kDelete;
      const GroupId id = group == nullptr ? 0 : group->durable.info().id;
      if (request_.known_group != 0 ? request_.known_group != id : deletes && id == 0)
        return report_missing();
      if (topic() == nullptr) return refuse_with(no_topic());
      if (std::exchange(searched_topic_, topic()->id) != topic()->id) offsets_.clear();
      if (deletes) return erase(*group);
      if (const auto allowed = as_outcome(authorize_dead_letters(group)); !allowed)
        return refuse_with(allowed.error());
      group == nullptr ? create() : await(*group);
    }

    /// That answer is final, so a coordinator that may have been deposed must not give it.
    void report_missing() {
      pending_ = owner_.table_.confirm_term(request_, [this](const Outcome<void>& confirmed) {
        if (!confirmed) return refuse_with(confirmed.error());
        refuse_with(
            {Code::kGroupIdNotFound,
             fmt::format("the topic {} has no group {}, or it has been deleted",
                         rocketnet::quote(request_.topic), rocketnet::quote(request_.group))});
      });
    }

    void search(StartPosition from) {
      pending_ = find_offsets(context_, request_.topic, from,
                              [this](Outcome<std::vector<Offset>> offsets) {
                                if (!offsets) return refuse_with(offsets.error());
                                offsets_.push_back(std::move(*offsets));
                                serve();
                              });
    }

    void create() {
      const StartPosition& from = request_.settings.from;
      if (from.kind == StartPosition::Kind::kEarliest) offsets_.emplace_back();
      if (offsets_.empty()) return search(from);
      const Outcome<CoordinatedGroup*> group = owner_.table_.create(request_, offsets_.front());
      group ? await(**group) : refuse_with(group.error());
    }

    void await(CoordinatedGroup& group) {
      group_ = &group;
      // A member's settlements test the coordinator's term. For a creation, a write does.
      awaited_ = request_.kind == Kind::kCreate ? group.durable.save(group.durable.info().phase)
                                                : group.created_by;
      eviction_observer_.observe(group.evicted);
      commit_observer_.observe(group.durable.committed());
      answer_once_created();
    }

    void answer_once_created() {
      if (group_->durable.saved() < awaited_) return;
      commit_observer_.stop();
      offsets_ = {};
      if (request_.kind == Kind::kCreate) {
        accept_with(group_->durable.info().id);
        return end();
      }
      if (owner_.table_.is_draining())
        return refuse_with({Code::kNotCoordinator, "the broker is shutting down"});
      if (owner_.members_ >= kMaxMembers) {
        return refuse_with(
            {Code::kGroupMaxSizeReached,
             fmt::format("a broker's queue groups may have {} members together", kMaxMembers)});
      }
      if (const auto active = owner_.table_.activate(*group_); !active)
        return refuse_with(active.error());
      member_ = &group_->dispatcher->add(*link_, request_, [this] { destroy(); });
      ++owner_.members_;
      accept_with(group_->durable.info().id, dead_letter_topic_of(*group_));
    }

    void erase(CoordinatedGroup& group) {
      if (group.members() > 0)
        return refuse_with({Code::kNonEmptyGroup, "the group has a member; stop it first"});
      if (offsets_.size() < 2)
        return search(offsets_.empty() ? StartPosition::earliest() : StartPosition::latest());
      discarded_ = count_unfinished(group.durable.acks(), offsets_[0], offsets_[1]);
      if (discarded_ > 0 && request_.kind != Kind::kDiscard) {
        return refuse_with({Code::kNonEmptyGroup,
                            fmt::format("the group has yet to finish {} records; give --discard "
                                        "to delete it all the same",
                                        discarded_)});
      }
      owner_.table_.erase(group);
      group_ = &group;
      eviction_observer_.observe(group.evicted);
    }

    [[nodiscard]] static std::uint64_t count_unfinished(AckState& acks,
                                                        const std::vector<Offset>& starts,
                                                        const std::vector<Offset>& ends) {
      const auto start_of = [&](std::size_t i) { return i < starts.size() ? starts[i] : 0; };
      std::uint64_t count = 0;
      acks.for_each([&](Place listed, const Unfinished&) {
        count += listed.offset >= start_of(listed.partition) ? 1 : 0;
        return false;
      });
      for (std::uint32_t i = 0; i < ends.size(); ++i)
        count += std::max<Offset>(0, ends[i] - std::max(start_of(i), acks.progress(i).end));
      return count;
    }

    void on_evicted() {
      if (request_.kind < Kind::kDelete || !group_->is_erased())
        return refuse_with(group_->eviction);
      accept_with(discarded_);
      end();
    }

    QueueCoordinator& owner_;
    QueueContext& context_;
    const std::unique_ptr<MessageLink> link_;
    bool has_asked_ = false;
    bool has_ended_ = false;
    QueueRequest request_;
    Pending pending_;
    TopicId searched_topic_ = 0;
    std::vector<std::vector<Offset>> offsets_;  ///< What each search has found.
    std::uint64_t discarded_ = 0;
    DurableGroup::Version awaited_ = 0;
    CoordinatedGroup* group_ = nullptr;
    Dispatcher::Member* member_ = nullptr;
    Observer eviction_observer_;
    Observer commit_observer_;
  };

  QueueContext context_;
  GroupTable table_;
  std::size_t members_ = 0;
  std::list<Session> sessions_;
};

}  // namespace

std::unique_ptr<QueueService> QueueService::open(Worker& worker, replication::Node& node,
                                                 native::ClientSetup self) {
  return std::make_unique<QueueCoordinator>(worker, node, std::move(self));
}

}  // namespace rbmq::internal::groups
