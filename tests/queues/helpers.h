#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "rocketbufs/rbmq_consumer.h"
#include "rocketbufs/rbmq_producer.h"
#include "rocketbufs/rbmq_queue.h"
#include "stored/brokers.h"
#include "support/results.h"
#include "support/waiting.h"

// What the tests of queue groups share. Each uses the group "workers" of the topic "jobs".

namespace rocket::test::queues {

using namespace std::chrono_literals;
using rbmq::Errc;
using rbmq::QueueDelivery;
using rbmq::QueueMember;
using rocketnet::must;

/// `$ROCKET_TEST_SEEDS`, or `usual`.
inline unsigned seeds_or(unsigned usual) {
  const char* const given = std::getenv("ROCKET_TEST_SEEDS");
  return given == nullptr ? usual : static_cast<unsigned>(std::stoul(given));
}

/// Commits the numbers from `first` up to `end`, each as the key and the value of a record.
inline void produce(const std::string& address, int first, int end) {
  auto producer = must(rbmq::Producer::connect(address, "jobs", {}, stored_options()));
  for (int i = first; i < end; ++i) must(producer.send(std::to_string(i), std::to_string(i)));
  must(producer.flush(kTimeout));
}

inline QueueMember join(const std::string& address, const rbmq::QueueMemberOptions& options = {}) {
  return must(QueueMember::join(address, "jobs", "workers", options, stored_options()));
}

inline int number_of(const rbmq::Record& record) { return std::stoi(std::string(record.text())); }

/// Acknowledges the next `count` records, and returns their numbers once that is committed.
inline std::vector<int> finish(QueueMember& member, std::size_t count) {
  std::vector<int> numbers;
  while (numbers.size() < count) {
    const QueueDelivery delivery = must(member.receive(kTimeout));
    numbers.push_back(number_of(delivery));
    member.acknowledge(delivery.ticket);
  }
  must(member.flush(kTimeout));
  return numbers;
}

inline std::vector<int> numbers_from(int first, int end) {
  std::vector<int> numbers;
  for (int i = first; i < end; ++i) numbers.push_back(i);
  return numbers;
}

inline std::vector<int> sorted(std::vector<int> numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

inline rbmq::TopicAdmin admin(const std::string& address) {
  return must(rbmq::TopicAdmin::connect(address, stored_options()));
}

/// Over all partitions, or -1 while that is not known.
inline std::int64_t lag(const std::string& address) {
  const auto cluster = admin(address).describe("jobs");
  if (!cluster || cluster->topics.at(0).groups.empty()) return -1;
  std::int64_t sum = 0;
  for (const rbmq::GroupDescription& group : cluster->topics.at(0).groups) {
    if (!group.lag) return -1;
    sum += static_cast<std::int64_t>(*group.lag);
  }
  return sum;
}

inline bool lag_becomes(const std::string& address, std::int64_t expected) {
  return eventually([&] {
    if (lag(address) == expected) return true;
    idle_for(20ms);
    return false;
  });
}

struct DeadLetter {
  std::optional<std::string> key;
  std::string value;
  std::map<std::string, std::string> headers;
};

/// All that the topic holds, once it has a record.
inline std::vector<DeadLetter> dead_letters(const std::string& address,
                                            const std::string& topic = "jobs-dead-letters") {
  rbmq::Offset end = 0;
  EXPECT_TRUE(eventually([&] {
    const auto cluster = admin(address).describe(topic);
    if (cluster && cluster->topics.at(0).partitions.at(0).extent)
      end = cluster->topics.at(0).partitions.at(0).extent->end_offset;
    if (end == 0) idle_for(20ms);
    return end > 0;
  }));
  std::vector<DeadLetter> letters;
  const auto keep = [&](const rbmq::StoredRecord& record) {
    DeadLetter& letter = letters.emplace_back();
    if (record.key) letter.key = rocketnet::text_of(*record.key);
    letter.value = record.text();
    for (const rbmq::Header& header : record.headers)
      letter.headers[std::string(header.name)] =
          header.value ? rocketnet::text_of(*header.value) : "(none)";
  };
  auto consumer = must(
      rbmq::Consumer::connect(address, topic, {rbmq::StartPosition::earliest()}, stored_options()));
  EXPECT_TRUE(eventually([&] {
    must(consumer.poll(keep, 100ms));
    return std::ssize(letters) >= end;
  }));
  return letters;
}

}  // namespace rocket::test::queues
