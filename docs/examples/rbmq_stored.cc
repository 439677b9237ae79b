// A broker with a stored topic, a producer and a consumer in one program. Give it a folder. Each
// run adds two records, and prints all that the folder has.

#include <rocketbufs/rbmq.h>
#include <rocketbufs/rbmq_consumer.h>
#include <rocketbufs/rbmq_producer.h>
#include <rocketbufs/rbmq_topics.h>

#include <cstring>
#include <iostream>

using rocketnet::must;
using namespace std::chrono_literals;

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: rbmq_stored FOLDER\n";
    return 2;
  }
  auto broker =
      must(rbmq::Broker::start({.addresses = {"tcp://127.0.0.1:0"}, .data_dir = argv[1]}));
  const std::string address = broker.addresses().front();
  const auto created = must(rbmq::TopicAdmin::connect(address)).create("orders");
  if (!created && created.error().code() != rbmq::Errc::kExists) must(created);

  rbmq::Offset end = 0;
  const auto note_end = [&](const rbmq::CommittedRecords& records) {
    end = records.first_offset + static_cast<rbmq::Offset>(records.count);
  };
  auto producer = must(rbmq::Producer::connect(address, "orders", {.on_committed = note_end}));
  must(producer.send("alice", "one teapot"));
  const rbmq::MutableBytes value = must(producer.borrow(8, {.key = rocketnet::bytes_of("bob")}));
  std::memcpy(value.data(), "two cups", value.size());
  must(producer.commit());
  must(producer.flush(30s));

  auto consumer =
      must(rbmq::Consumer::connect(address, "orders", {.from = rbmq::StartPosition::earliest()}));
  const auto print = [](const rbmq::StoredRecord& record) {
    std::cout << record.offset << ' ' << rocketnet::text_of(record.key.value_or(rbmq::Bytes()))
              << ": " << record.text() << '\n';
  };
  while (consumer.positions().front() < end) must(consumer.poll(print, 1s));
}
