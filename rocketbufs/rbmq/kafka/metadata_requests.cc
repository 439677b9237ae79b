// Metadata and DescribeCluster.

#include "rbmq/kafka/connection.h"
#include "rbmq/kafka/requests.h"

namespace rbmq::internal::kafka {
namespace {

/// Any more topics of one request are created when the client asks again.
constexpr std::size_t kMaxCreationsPerRequest = 16;
/// The client is then told to ask again, and hears of its other topics meanwhile.
constexpr Duration kCreationWait = std::chrono::seconds(5);

std::int32_t operations_on_topic(const Authorizer& client, Text topic) {
  using namespace operations;
  return kDescribe | kDescribeConfigs | (client.allows_topic(Right::kRead, topic) ? kRead : 0) |
         (client.allows_topic(Right::kWrite, topic) ? kWrite : 0) |
         (client.allows_topic(Right::kAdmin, topic) ? kCreate | kDelete | kAlter | kAlterConfigs
                                                    : 0);
}

std::int32_t operations_on_cluster(const rocketnet::Rights& rights) {
  using namespace operations;
  return kDescribe | kDescribeConfigs |
         (rights.allows_any_with(Right::kWrite, "") ? kIdempotentWrite : 0) |
         (rights.allows_everything(Right::kAdmin)
              ? kCreate | kAlter | kClusterAction | kAlterConfigs
              : 0);
}

template <class Broker>
List<Broker> list_brokers(Call& call) {
  const auto& known = call.context().node.metadata().brokers;
  auto brokers = call.arena().list<Broker>(known.size());
  std::size_t count = 0;
  for (const auto& [id, info] : known) {
    brokers[count].address = call.connection().address_of(id);
    if (brokers[count].address.id != kNoBroker) ++count;
  }
  brokers.truncate(count);
  return brokers;
}

/// Creates the topics that a request names, and then describes them as they are at that moment.
class MetadataTask final : public Task {
 public:
  MetadataTask(Call& call, const Metadata::Request& request, Metadata::Response& response)
      : call_(call),
        context_(call.context()),
        request_(request),
        response_(response),
        wanted_(without_repeats(request.topics,
                                [](const Metadata::Wanted& topic) {
                                  return std::pair(topic.name.value_or(Text()), topic.id.high);
                                })),
        creates_(request.may_create && context_.creates_topics) {
    response.topics = call.arena().list<Metadata::Topic>(wanted_.size());
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      const Text name = wanted_[i].name.value_or(Text());
      if (call.authorizer().sees_topic(name) && context_.topic(name) == nullptr)
        look_into(name, response.topics[i].error);
    }
    call.set_timeout(kCreationWait);
  }

  bool advance(bool expired) override {
    if (creations_ > 0 && !expired) return false;
    const replication::Metadata& cluster = context_.node.metadata();
    response_.brokers = list_brokers<Metadata::Broker>(call_);
    response_.cluster_id = cluster.cluster_id;
    response_.controller = context_.node.id();  // Any broker takes a controller's requests.
    if (request_.wants_cluster_rights)
      response_.rights = operations_on_cluster(call_.connection().rights());
    if (request_.topics.is_null || (call_.version() == 0 && wanted_.empty())) {
      response_.topics = call_.arena().list<Metadata::Topic>(cluster.topics.size());
      std::size_t count = 0;
      for (const auto& [name, topic] : cluster.topics) {
        if (call_.authorizer().sees_topic(name)) describe(name, topic, response_.topics[count++]);
      }
      response_.topics.truncate(count);
    } else {
      describe_wanted();
    }
    return true;
  }

 private:
  /// Sets the error of a topic that does not exist, and starts to create it if it may.
  void look_into(Text name, Code& error) {
    if (!replication::check_stored_topic_name(name)) {
      error = Code::kInvalidTopic;
      return;
    }
    const bool creates = creates_ && name != kOffsetsTopic;
    if (creates && !call_.check_topic(Right::kAdmin, name)) {
      error = Code::kTopicAuthorizationFailed;
      return;
    }
    error = creates ? Code::kLeaderNotAvailable : Code::kUnknownTopicOrPartition;
    if (!creates || creations_ == kMaxCreationsPerRequest) return;
    ++creations_;
    call_.hold(context_.node.create_topic({std::string(name)}, [this, &error](Outcome<void> made) {
      if (!made && made.error().code != Code::kTopicAlreadyExists &&
          !is_retriable(made.error().code))
        error = made.error().code;
      if (--creations_ == 0) call_.wake();
    }));
  }

  void describe_wanted() {
    std::optional<std::map<TopicId, Text>> names;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      Metadata::Topic& answer = response_.topics[i];
      answer.name = wanted_[i].name.value_or(Text());
      if (const Uuid id = wanted_[i].id; answer.name->empty() && id != Uuid()) {
        if (!names) names = context_.topic_names();
        const auto found = id == to_uuid(id.high) ? names->find(id.high) : names->end();
        answer.id = id;
        answer.error =
            found == names->end() ? Code::kUnknownTopicId : Code::kTopicAuthorizationFailed;
        if (found == names->end() || !call_.check_sees_topic(found->second)) {
          if (call_.version() >= 12) answer.name.reset();
          continue;
        }
        answer.name = found->second;
      } else if (const auto allowed = call_.check_sees_topic(*answer.name); !allowed) {
        answer.error = allowed.error().code;
        continue;
      }
      if (const auto* const topic = context_.topic(answer.name.value_or(Text()))) {
        describe(*answer.name, *topic, answer);
      } else if (answer.error == Code::kNone) {
        answer.error = Code::kUnknownTopicOrPartition;
      }
    }
  }

  void describe(Text name, const replication::TopicInfo& topic, Metadata::Topic& answer) {
    answer = {Code::kNone,
              name,
              to_uuid(topic.id),
              topic.is_internal,
              call_.arena().list<Metadata::Partition>(topic.partitions.size()),
              request_.wants_topic_rights ? operations_on_topic(call_.authorizer(), name)
                                          : kRightsOmitted};
    for (std::size_t i = 0; i < topic.partitions.size(); ++i) {
      const replication::PartitionInfo& info = topic.partitions[i];
      const bool is_led = is_reachable(info.leader);
      answer.partitions[i] = {is_led ? Code::kNone : Code::kLeaderNotAvailable,
                              static_cast<PartitionIndex>(i),
                              is_led ? info.leader : kNoBroker,
                              info.epoch,
                              copy_of(info.replicas),
                              copy_of(info.in_sync),
                              copy_of(info.replicas)};
      List<BrokerId>& offline = answer.partitions[i].offline;
      const auto end = std::remove_if(offline.begin(), offline.end(),
                                      [&](BrokerId id) { return is_reachable(id); });
      offline.truncate(static_cast<std::size_t>(end - offline.begin()));
    }
  }

  [[nodiscard]] bool is_reachable(BrokerId broker) const {
    return call_.connection().address_of(broker).id != kNoBroker;
  }

  List<BrokerId> copy_of(const std::vector<BrokerId>& brokers) {
    const auto copy = call_.arena().list<BrokerId>(brokers.size());
    std::ranges::copy(brokers, copy.begin());
    return copy;
  }

  Call& call_;
  Context& context_;
  const Metadata::Request& request_;
  Metadata::Response& response_;
  const List<Metadata::Wanted> wanted_;
  const bool creates_;
  std::size_t creations_ = 0;
};

}  // namespace

void serve(Call& call, const Metadata::Request& request, Metadata::Response& response) {
  call.set_task(std::make_unique<MetadataTask>(call, request, response), sizeof(MetadataTask));
}

void serve(Call& call, const DescribeCluster::Request& request,
           DescribeCluster::Response& response) {
  if (request.endpoints != DescribeCluster::kBrokerEndpoints)
    return call.refuse(response, {Code::kInvalidRequest, "RBMQ has brokers, and no controllers"});
  response.cluster_id = call.context().node.metadata().cluster_id;
  response.controller = call.context().node.id();
  response.brokers = list_brokers<DescribeCluster::Broker>(call);
  if (request.wants_rights) response.rights = operations_on_cluster(call.connection().rights());
  call.reply();
}

}  // namespace rbmq::internal::kafka
