// Works RBMQ's native clients for the Python tests beside it.
//
//   native_client drive                                  as a driver of clients.py
//   native_client produce|consume|queue ADDR TOPIC FILE  as a worker, which history.py describes

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "rocketbufs/rbmq_consumer.h"
#include "rocketbufs/rbmq_producer.h"
#include "rocketbufs/rbmq_queue.h"

namespace {

using nlohmann::json;
using rocketnet::must;
using namespace std::chrono_literals;

constexpr rbmq::Duration kPatience = 60s;

std::optional<rbmq::Bytes> bytes_in(const json& text) {
  if (text.is_null()) return std::nullopt;
  return rocketnet::bytes_of(text.get_ref<const std::string&>());
}

json as_json(const std::optional<rbmq::Bytes>& bytes) {
  return bytes ? json(rocketnet::text_of(*bytes)) : json();
}

json as_json(const rbmq::StoredRecord& record) {
  json headers = json::array();
  for (const rbmq::Header& header : record.headers)
    headers.push_back(json::array({header.name, as_json(header.value)}));
  return {{"key", as_json(record.key)},
          {"value", as_json(record.value)},
          {"headers", headers},
          {"time", record.time.value_or(rbmq::Timestamp()).time_since_epoch().count()},
          {"partition", record.partition},
          {"offset", record.offset}};
}

json produce_records(const json& request) {
  constexpr std::array<std::string_view, 5> kCodecs{"none", "gzip", "snappy", "lz4", "zstd"};
  const json& settings = request.at("settings");
  const std::string codec = settings.value("compression.type", "none");
  json results = json::array();
  rbmq::ProducerOptions options;
  options.compression =
      static_cast<rbmq::Compression>(std::ranges::find(kCodecs, codec) - kCodecs.begin());
  options.on_committed = [&](const rbmq::CommittedRecords& range) {
    for (std::uint64_t i = 0; i < range.count; ++i) {
      results[range.first_number - 1 + i] = {
          {"partition", range.partition},
          {"offset", range.first_offset + static_cast<rbmq::Offset>(i)}};
    }
  };
  auto producer = must(rbmq::Producer::connect(settings.at("address").get<std::string>(),
                                               request.at("topic").get<std::string>(), options));
  for (const json& entry : request.at("records")) {
    std::vector<rbmq::Header> headers;
    for (const json& header : entry.at("headers"))
      headers.push_back({header.at(0).get_ref<const std::string&>(), bytes_in(header.at(1))});
    rbmq::Record record{bytes_in(entry.at("key")), bytes_in(entry.at("value")), headers};
    if (const json& time = entry.at("time"); !time.is_null())
      record.time = rbmq::Timestamp(std::chrono::milliseconds(time.get<std::int64_t>()));
    must(producer.send(record));
  }
  must(producer.flush(kPatience));
  return {{"results", results}};
}

json consume_records(const json& request) {
  const rbmq::ConsumerOptions options{
      .from = rbmq::StartPosition::at(request.at("offset").get<rbmq::Offset>()),
      .partitions = {request.at("partition").get<std::uint32_t>()}};
  auto consumer =
      must(rbmq::Consumer::connect(request.at("settings").at("address").get<std::string>(),
                                   request.at("topic").get<std::string>(), options));
  json records = json::array();
  const auto keep = [&](const rbmq::StoredRecord& record) { records.push_back(as_json(record)); };
  while (records.size() < request.at("count").get<std::size_t>()) {
    if (must(consumer.poll(keep, kPatience)) == 0) break;
  }
  return {{"records", records}};
}

void drive() {
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    json reply;
    try {
      reply =
          request.at("action") == "produce" ? produce_records(request) : consume_records(request);
    } catch (const rocketnet::Exception& failure) {
      reply = {{"error", failure.what()}};
    }
    std::cout << reply << '\n' << std::flush;
  }
}

volatile std::sig_atomic_t told_to_stop = 0;

struct Worker {
  std::string address;
  std::string topic;
  std::string name;
  std::ofstream history;

  void note(std::uint32_t partition, rbmq::Offset offset, std::string_view value) {
    history << partition << ' ' << offset << ' ' << value.substr(0, value.find(' ')) << '\n';
  }

  [[nodiscard]] std::string label(std::uint64_t number) const {
    return name + ":" + std::to_string(number);
  }

  void produce() {
    rbmq::ProducerOptions options{.give_up_after = 10min};
    options.on_committed = [this](const rbmq::CommittedRecords& range) {
      for (std::uint64_t i = 0; i < range.count; ++i) {
        note(range.partition, range.first_offset + static_cast<rbmq::Offset>(i),
             label(range.first_number + i));
      }
      history.flush();
    };
    auto producer =
        must(rbmq::Producer::connect(address, topic, options, {.block_timeout = 10min}));
    for (std::uint64_t number = 1; told_to_stop == 0; ++number) {
      const std::string value = label(number) + std::string(number % 101 == 0 ? 20'000 : 50, ' ');
      must(producer.send(std::to_string(number), value));
      if (number % 4 == 0) std::this_thread::sleep_for(10ms);
    }
    must(producer.flush(kPatience));
  }

  void consume() {
    auto consumer = must(rbmq::Consumer::connect(
        address, topic, {.from = rbmq::StartPosition::earliest(), .give_up_after = 10min}));
    const auto take = [this](const rbmq::StoredRecord& record) {
      note(record.partition, record.offset, record.text());
    };
    while (told_to_stop == 0) {
      must(consumer.poll(take, 100ms));
      history.flush();
    }
  }

  void share_queue() {
    auto member = must(rbmq::QueueMember::join(
        address, topic, "queue",
        {.prefetch = 512, .reconnect_for = 10min, .group = {.max_deliveries = 0}}));
    while (told_to_stop == 0) {
      const rbmq::Result<rbmq::QueueDelivery> delivery = member.receive(100ms);
      if (!delivery && delivery.error().code() == rbmq::Errc::kTimeout) continue;
      if (!delivery) throw rocketnet::Exception(delivery.error());
      note(delivery->partition, delivery->offset, delivery->text());
      history.flush();
      member.acknowledge(delivery->ticket);
    }
    must(member.leave(kPatience));
  }
};

void work(const std::vector<std::string>& words) {
  (void)std::signal(SIGTERM, [](int) { told_to_stop = 1; });
  const std::filesystem::path file = words.at(3);
  Worker worker{words[1], words[2], file.filename(), std::ofstream(file)};
  if (words[0] == "produce") return worker.produce();
  if (words[0] == "consume") return worker.consume();
  worker.share_queue();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.at(0) == "drive") {
      drive();
    } else {
      work(words);
    }
    return 0;
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
