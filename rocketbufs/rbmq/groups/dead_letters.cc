#include "rbmq/groups/dead_letters.h"

#include <fmt/core.h>

namespace rbmq::internal::groups {

std::string default_dead_letter_topic(std::string_view topic) {
  constexpr std::string_view kSuffix = "-dead-letters";
  constexpr std::size_t kMaxNameBytes = 249;
  std::string name(topic.substr(0, kMaxNameBytes - kSuffix.size()));
  // The longest name that ends so would otherwise be its own dead-letter topic.
  if (name + std::string(kSuffix) == topic) name.pop_back();
  return name.append(kSuffix);
}

DeadLetterWriter::DeadLetterWriter(QueueContext& context, const DurableGroup& group,
                                   SharedDeferred& task,
                                   std::function<void(Place, bool is_stored)> on_ended)
    : context_(context),
      group_(group),
      task_(task),
      on_ended_(std::move(on_ended)),
      observer_([&task] { task.schedule(); }) {}

void DeadLetterWriter::run() {
  if (!producer_ && !unsent_.empty()) open();
  if (!producer_) return;
  while (!sent_.empty() && sent_.front().number <= producer_->committed()) {
    ++context_.counters.dead_lettered;
    on_ended_(sent_.pop().place, true);
  }
  while (!unsent_.empty() && producer_->status()) {
    const RecordHead head = unsent_.head_at(0);
    const Result<std::uint64_t> number = send_front();
    if (!number && number.error().code() == Errc::kWouldBlock) break;
    number ? sent_.push({*number, head.place()}) : give_up(head.place(), number.error().message());
    unsent_.pop(1, head.bytes);
  }
  if (producer_->status()) return;
  give_up_all(producer_->status().error().message());
  producer_.reset();
}

void DeadLetterWriter::open() {
  const std::string& name = group_.info().dead_letter_topic;
  if (context_.node.metadata().topics.contains(name)) {
    producer_ = native::ProducerEngine::open(context_.worker, context_.self, name,
                                             {.buffer_bytes = kMiB, .keeps_order = true});
    return observer_.observe(producer_->changed());
  }
  if (creation_problem_) return give_up_all(*std::exchange(creation_problem_, {}));
  if (creating_) return;
  replication::TopicRequest request{name};
  // It must take the largest record of any topic, with the headers that are added.
  request.config = {{"max.message.bytes", std::to_string(kMaxBatchBytes)}};
  creating_ = context_.node.create_topic(std::move(request), [this](const Outcome<void>& created) {
    if (!created) creation_problem_ = created.error().message;
    task_.schedule();
    creating_ = {};
  });
}

Result<std::uint64_t> DeadLetterWriter::send_front() {
  const RecordHead head = unsent_.head_at(0);
  StoredRecord record;
  unsent_.read_front(record);
  const std::pair<std::string_view, std::string> origin[] = {
      {"rbmq-topic", group_.info().topic},
      {"rbmq-partition", std::to_string(head.partition)},
      {"rbmq-offset", std::to_string(head.offset)},
      {"rbmq-time", std::to_string(head.time)},
      {"rbmq-group", group_.info().name},
      {"rbmq-deliveries", std::to_string(head.earlier_deliveries)}};
  headers_.assign(record.headers.begin(), record.headers.end());
  for (const auto& [name, value] : origin) headers_.push_back({name, rocketnet::bytes_of(value)});
  // It gets the present time, or the topic's retention might remove an old record at once.
  return producer_->send({record.key, record.value, headers_});
}

void DeadLetterWriter::give_up(Place place, std::string_view why) {
  ++context_.counters.dead_letter_failures;
  if (!std::exchange(has_warned_, true)) {
    group_.log(rocketnet::LogLevel::kWarning,
               fmt::format("offset {} of partition {} stays unfinished until {} takes it: {}",
                           place.offset, place.partition,
                           rocketnet::quote(group_.info().dead_letter_topic), why));
  }
  on_ended_(place, false);
}

void DeadLetterWriter::give_up_all(std::string_view why) {
  while (!sent_.empty()) give_up(sent_.pop().place, why);
  while (!unsent_.empty()) {
    const RecordHead head = unsent_.head_at(0);
    give_up(head.place(), why);
    unsent_.pop(1, head.bytes);
  }
}

}  // namespace rbmq::internal::groups
