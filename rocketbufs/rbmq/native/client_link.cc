#include "rbmq/native/client_link.h"

namespace rbmq::internal::native {
namespace {

constexpr std::size_t kUnsentAllowanceBytes = 32 * kKiB;
/// Well above the answers that a client's windows let it ask for, in every partition of a topic.
constexpr std::size_t kMaxUnsentAnswerBytes = 8 * kMiB;

}  // namespace

ClientLink::ClientLink(ServiceContext& context, rocketnet::Connection connection,
                       MessageLink::Handler& handler)
    : context_(context),
      attempts_(context.attempts),
      unsent_(context.unsent, kUnsentAllowanceBytes),
      link_(MessageLink::accept(context.worker, std::move(connection),
                                {kMaxBatchBytes, &context.arriving})) {
  link_->set_handler(handler);
}

void ClientLink::open(std::string topic, TopicId id) {
  topic_ = std::move(topic);
  topic_id_ = id;
}

TailKey ClientLink::tail_key(std::uint32_t partition) const {
  return {topic_id_, partition, link_->connection().peer_rights().identity()};
}

const replication::TopicInfo* ClientLink::find_topic() const {
  const auto& topics = context_.node.metadata().topics;
  const auto found = topics.find(topic_);
  return found == topics.end() || found->second.id != topic_id_ ? nullptr : &found->second;
}

bool ClientLink::has_partition(std::uint32_t partition) const {
  const replication::TopicInfo* const topic = find_topic();
  return topic != nullptr && partition < topic->partitions.size();
}

Outcome<std::shared_ptr<replication::Leader>> ClientLink::find_leader(
    Right needed, std::uint32_t partition) const {
  if (const auto allowed = as_outcome(authorizer().check_topic(needed, topic_)); !allowed)
    return refuse(allowed.error());
  if (!has_partition(partition))
    return refuse(Code::kUnknownTopicOrPartition, "the broker knows no such topic or partition");
  return context_.node.leader(topic_, static_cast<PartitionIndex>(partition));
}

Outcome<void> ClientLink::add_attempt() {
  if (attempts_.try_resize(attempts_.bytes() + 1)) return {};
  return refuse(Code::kPolicyViolation,
                "the broker's native clients use 500,000 partitions between them; close some, or "
                "add a broker");
}

void ClientLink::send(Message type, const Head& head, Bytes payload,
                      const std::shared_ptr<const void>& owner) {
  send_message(*link_, type, head, payload, owner);
  if (link_->unsent_bytes() == 0) return;
  if (type == Message::kRecords) unsent_record_bytes_ += payload.size();
  if (!full_since_) {
    full_since_ = context_.worker.now();
    last_unsent_bytes_ = link_->unsent_bytes();
  }
  update_charge();
  if (context_.unsent.left() == 0) context_.on_short_of_memory();
}

void ClientLink::send_refusal(std::uint32_t partition, std::uint32_t attempt, const Refusal& why) {
  send(Message::kRefused, {partition, attempt, 0, static_cast<std::int64_t>(why.code)},
       rocketnet::bytes_of(why.message));
}

void ClientLink::set_reading(std::size_t bytes) {
  reading_bytes_ = bytes;
  update_charge();
}

void ClientLink::on_room() {
  unsent_record_bytes_ = 0;
  full_since_.reset();
  update_charge();
}

void ClientLink::update_charge() { unsent_.resize(link_->unsent_bytes() + reading_bytes_); }

bool ClientLink::is_flooding() const {
  return link_->unsent_bytes() > unsent_record_bytes_ + kMaxUnsentAnswerBytes;
}

bool ClientLink::has_held_memory_for(Duration time) {
  const std::size_t before = std::exchange(last_unsent_bytes_, link_->unsent_bytes());
  if (full_since_ && last_unsent_bytes_ < before) {
    full_since_ = context_.worker.now();
    update_charge();
  }
  return full_since_ && unsent_.exceeds_allowance() && context_.worker.now() - *full_since_ >= time;
}

}  // namespace rbmq::internal::native
