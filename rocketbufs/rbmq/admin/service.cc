#include "rbmq/admin/service.h"

#include <fmt/core.h>

#include <list>

#include "base/codec.h"
#include "rbmq/common/authorizer.h"
#include "rbmq/common/message_link.h"
#include "rocketnet/log.h"

namespace rbmq::internal::admin {
namespace {

/// Errors: kDenied.
Result<void> authorize(MessageLink& link, MessageType type, const Request& request) {
  const Authorizer authorizer = Authorizer::of(link.connection());
  const rocketnet::Rights& rights = authorizer.rights();
  switch (type) {
    case MessageType::kCreate:
    case MessageType::kRemove:
      return authorizer.check_topic(Right::kAdmin, request.topic);
    case MessageType::kList:
    case MessageType::kDescribe:
      if (request.topic.empty() || rights.allows_statistics()) return {};
      return authorizer.check_sees_topic(request.topic);
    case MessageType::kDescribeShare:
      if (rights.is_root()) return {};
      return fail(rights.deny_unless_root("asking as a broker", link.peer()));
    default:
      if (rights.allows_everything(Right::kAdmin)) return {};
      return fail(rights.deny(Right::kAdmin, "*", link.peer()));
  }
}

/// Takes out the topics and groups that a client may not see, and their part of the brokers'
/// counts.
ClusterDescription as_seen_by(const Authorizer& viewer, ClusterDescription cluster) {
  if (viewer.rights().allows_statistics()) return cluster;
  std::erase_if(cluster.topics,
                [&](const TopicDescription& topic) { return !viewer.sees_topic(topic.name); });
  std::map<BrokerId, std::size_t> replicas;
  std::map<BrokerId, std::size_t> leaders;
  for (TopicDescription& topic : cluster.topics) {
    std::erase_if(topic.groups, [&](const GroupDescription& group) {
      return !viewer.sees_group_on(topic.name, group.name);
    });
    for (const PartitionDescription& partition : topic.partitions) {
      ++leaders[partition.leader.value_or(kNoBroker)];
      for (const BrokerId broker : partition.replicas) ++replicas[broker];
    }
  }
  for (BrokerDescription& broker : cluster.brokers) {
    broker.replicas = replicas[broker.id];
    broker.leaders = leaders[broker.id];
  }
  return cluster;
}

class AdminService final : public LinkService {
 public:
  AdminService(Worker& worker, replication::Node& node, const Surveyor& surveyor)
      : worker_(worker), node_(node), surveyor_(surveyor) {}

  void accept(rocketnet::Connection connection) override {
    Client& client = clients_.emplace_front(*this, std::move(connection));
    client.place = clients_.begin();
  }

 private:
  struct Client final : MessageLink::Handler {
    Client(AdminService& owner, rocketnet::Connection connection)
        : service(owner),
          link(MessageLink::accept(owner.worker_, std::move(connection),
                                   {.max_payload_bytes = kMaxRequestBytes})) {
      link->set_handler(*this);
    }

    void on_message(std::uint16_t type, Bytes /*head*/, Bytes payload) override {
      if (open_request || link->unsent_bytes() > 0) {
        link->close({Errc::kProtocol, "a request came before the last one was answered"});
        return (void)service.clients_.erase(place);
      }
      const Outcome<Request> request = unpack<Request>(payload);
      if (!request) return reply(refuse(request.error()));
      service.serve(*this, static_cast<MessageType>(type), *request);
    }

    void on_closed(const Error& /*why*/) override { service.clients_.erase(place); }

    void reply(const Outcome<std::string>& outcome) {
      open_request = {};
      if (outcome) {
        return link->send(static_cast<std::uint16_t>(MessageType::kDone), {},
                          rocketnet::bytes_of(*outcome));
      }
      link->send(static_cast<std::uint16_t>(MessageType::kRefused),
                 rocketnet::internal::encode(outcome.error().code),
                 rocketnet::bytes_of(outcome.error().message));
    }

    void reply_with(ClusterDescription cluster) {
      reply(pack(as_seen_by(Authorizer::of(link->connection()), std::move(cluster))));
    }

    AdminService& service;
    std::list<Client>::iterator place;
    const std::unique_ptr<MessageLink> link;
    Pending open_request;
  };

  void serve(Client& client, MessageType type, const Request& request) {
    if (const auto allowed = as_outcome(authorize(*client.link, type, request)); !allowed)
      return client.reply(refuse(allowed.error()));
    const auto done = [&client](const Outcome<void>& outcome) {
      client.reply(outcome.map([] { return std::string(); }));
    };
    switch (type) {
      case MessageType::kCreate:
        client.open_request = node_.create_topic(
            {request.topic, request.partitions, request.replicas, {}, request.config}, done);
        return;
      case MessageType::kRemove:
        client.open_request = node_.delete_topic(request.topic, done);
        return;
      case MessageType::kRetire:
        client.open_request = node_.retire(request.broker, done);
        return;
      case MessageType::kList:
        return client.reply_with(surveyor_.outline({}));
      case MessageType::kDescribeShare:
        return client.reply(pack(surveyor_.own_share(request.topic)));
      case MessageType::kDescribe:
        return describe(client, request.topic);
      default:
        return client.reply(
            refuse(Code::kUnsupportedVersion, "the broker does not know this request; upgrade it"));
    }
  }

  void describe(Client& client, const std::string& topic) {
    if (!topic.empty() && !node_.metadata().topics.contains(topic)) {
      return client.reply(refuse(Code::kUnknownTopicOrPartition,
                                 fmt::format("there is no stored topic {}; see `rbmq topic list`",
                                             rocketnet::quote(topic))));
    }
    client.open_request = surveyor_.describe(topic, false, [&client](ClusterDescription cluster) {
      client.reply_with(std::move(cluster));
    });
  }

  Worker& worker_;
  replication::Node& node_;
  const Surveyor& surveyor_;
  std::list<Client> clients_;
};

}  // namespace

std::unique_ptr<LinkService> make_service(Worker& worker, replication::Node& node,
                                          const Surveyor& surveyor) {
  return std::make_unique<AdminService>(worker, node, surveyor);
}

}  // namespace rbmq::internal::admin
