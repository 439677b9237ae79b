// The requests that create, extend and delete topics.

#include <fmt/core.h>

#include "rbmq/kafka/requests.h"
#include "rocketnet/log.h"

namespace rbmq::internal::kafka {
namespace {

/// Gives each topic of a request its part of the response, and runs `step` on those that are named
/// only once, and of which the client is an admin.
template <class Wanted, class Answer, class Step>
void for_each_topic(Call& call, List<Wanted> topics, List<Answer>& answers, Step step) {
  std::map<Text, unsigned> mentions;
  for (const Wanted& topic : topics) ++mentions[topic.name];
  topics = without_repeats(topics, [](const Wanted& topic) { return topic.name; });
  answers = call.arena().list<Answer>(topics.size());
  for (std::size_t i = 0; i < topics.size(); ++i) {
    answers[i].name = topics[i].name;
    answers[i].error = Code::kRequestTimedOut;
    if (const auto allowed = call.check_topic(Right::kAdmin, topics[i].name); !allowed) {
      call.refuse(answers[i], allowed.error());
    } else if (mentions[topics[i].name] > 1) {
      call.refuse(answers[i], {Code::kInvalidRequest, "the request names the topic twice"});
    }
  }
  call.in_steps(topics.size(), [topics, &answers, step](std::size_t i) {
    if (answers[i].error == Code::kRequestTimedOut) step(topics[i], answers[i]);
  });
}

template <class Answer>
auto noting_outcome(Call& call, Answer& answer) {
  return call.then([&call, &answer](const Outcome<void>& done) {
    call.refuse(answer, done ? Refusal{Code::kNone} : done.error());
  });
}

Outcome<replication::TopicRequest> to_topic_request(const CreateTopics::Wanted& wanted) {
  replication::TopicRequest topic{std::string(wanted.name), wanted.partitions, wanted.replicas};
  for (const NamedValue& setting : wanted.settings) {
    if (!setting.value) {
      return refuse(Code::kInvalidConfig,
                    fmt::format("the setting {} has no value", rocketnet::quote(setting.name)));
    }
    topic.config[std::string(setting.name)] = *setting.value;
  }
  if (wanted.assignments.empty()) return topic;
  if (wanted.partitions != -1 || wanted.replicas != -1) {
    return refuse(Code::kInvalidRequest,
                  "give either an assignment, or the numbers of partitions and replicas");
  }
  topic.assignment.resize(wanted.assignments.size());
  for (const CreateTopics::Assignment& assignment : wanted.assignments) {
    const auto index = static_cast<std::size_t>(assignment.index);
    if (index >= topic.assignment.size() || !topic.assignment[index].empty()) {
      return refuse(Code::kInvalidReplicaAssignment,
                    "an assignment must name each partition from 0 on, once");
    }
    topic.assignment[index].assign(assignment.brokers.begin(), assignment.brokers.end());
  }
  return topic;
}

void describe_created(Call& call, const replication::TopicRequest& request,
                      CreateTopics::Topic& answer) {
  if (const replication::TopicInfo* const topic = call.context().topic(request.name)) {
    answer.id = to_uuid(topic->id);
    answer.partitions = static_cast<std::int32_t>(topic->partitions.size());
    answer.replicas = static_cast<std::int16_t>(topic->partitions.front().replicas.size());
  } else {
    answer.partitions = request.assignment.empty()
                            ? std::max(request.partitions, 1)
                            : static_cast<std::int32_t>(request.assignment.size());
    answer.replicas = static_cast<std::int16_t>(
        request.assignment.empty() ? request.replicas : std::ssize(request.assignment.front()));
  }
  // Thousands of topics in one request would otherwise each bring a list of defaults.
  if (call.arena().bytes() > 16 * kMiB) return;
  const std::vector<log::ConfigEntry> entries = log::describe_topic_config(request.config);
  answer.settings = call.arena().list<CreateTopics::Setting>(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    answer.settings[i] = {call.arena().copy(entries[i].name), call.arena().copy(entries[i].value),
                          false, entries[i].is_default ? kSetByDefault : kSetOnTopic};
  }
}

void create_topic(Call& call, const CreateTopics::Wanted& wanted, bool validate_only,
                  CreateTopics::Topic& answer) {
  auto topic = to_topic_request(wanted);
  if (!topic) return call.refuse(answer, topic.error());
  topic->validate_only = validate_only;
  const auto done = [&call, &wanted, &answer](const Outcome<void>& created) {
    call.refuse(answer, created ? Refusal{Code::kNone} : created.error());
    if (created) describe_created(call, *to_topic_request(wanted), answer);
  };
  call.hold(call.context().node.create_topic(std::move(*topic), call.then(done)));
}

}  // namespace

void serve(Call& call, const CreateTopics::Request& request, CreateTopics::Response& response) {
  for_each_topic(call, request.topics, response.topics,
                 [&](const CreateTopics::Wanted& wanted, CreateTopics::Topic& answer) {
                   create_topic(call, wanted, request.validate_only, answer);
                 });
}

void serve(Call& call, const CreatePartitions::Request& request,
           CreatePartitions::Response& response) {
  for_each_topic(
      call, request.topics, response.topics,
      [&](const CreatePartitions::Wanted& wanted, CreatePartitions::Topic& answer) {
        replication::TopicRequest topic{std::string(wanted.name), wanted.partitions};
        for (const CreatePartitions::Assignment& assignment : wanted.assignments) {
          topic.assignment.emplace_back(assignment.brokers.begin(), assignment.brokers.end());
        }
        topic.validate_only = request.validate_only;
        call.hold(
            call.context().node.add_partitions(std::move(topic), noting_outcome(call, answer)));
      });
}

void serve(Call& call, const DeleteTopics::Request& request, DeleteTopics::Response& response) {
  response.topics =
      call.arena().list<DeleteTopics::Topic>(request.names.size() + request.topics.size());
  auto answer = response.topics.begin();
  for (const Text name : request.names) *answer++ = {name, {}, Code::kRequestTimedOut};
  std::optional<std::map<TopicId, Text>> names;
  for (const DeleteTopics::Wanted& wanted : request.topics) {
    *answer = {wanted.name, wanted.id, Code::kRequestTimedOut};
    if (wanted.name.has_value() == (wanted.id != Uuid())) {
      call.refuse(*answer, {Code::kInvalidRequest, "give either a topic's name or its id"});
    } else if (!wanted.name) {
      if (!names) names = call.context().topic_names();
      const auto found = names->find(wanted.id.high);
      if (found == names->end() || wanted.id != to_uuid(found->first)) {
        answer->error = Code::kUnknownTopicId;
      } else if (!call.check_sees_topic(found->second)) {
        answer->error = Code::kTopicAuthorizationFailed;  // A message would give its name away.
      } else {
        answer->name = call.arena().copy(found->second);
      }
    }
    ++answer;
  }
  call.in_steps(response.topics.size(), [&](std::size_t i) {
    DeleteTopics::Topic& topic = response.topics[i];
    if (topic.error != Code::kRequestTimedOut) return;
    if (const auto allowed = call.check_topic(Right::kAdmin, *topic.name); !allowed)
      return call.refuse(topic, allowed.error());
    replication::Node& node = call.context().node;
    const std::string name(*topic.name);
    // This broker may have yet to hear that the name has passed to another topic.
    call.hold(topic.id == Uuid()
                  ? node.delete_topic(name, noting_outcome(call, topic))
                  : node.delete_topic_if(name, topic.id.high, noting_outcome(call, topic)));
  });
}

}  // namespace rbmq::internal::kafka
