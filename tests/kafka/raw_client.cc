#include "kafka/raw_client.h"

#include <sys/socket.h>

#include "rbmq/records/record_reader.h"
#include "transport/tcp/socket.h"

namespace rocket::test {

using namespace rbmq::internal;
using namespace wire;

namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

}  // namespace

std::string frame_request(const Api& api, Version version, std::int32_t correlation_id,
                          std::string_view body) {
  std::string frame =
      "...." + encode_body({}, 0, RequestHeader{api.key, version, correlation_id, "raw"});
  if (version >= api.first_flexible) frame += '\0';
  frame += body;
  store_big_endian(reinterpret_cast<std::byte*>(frame.data()),
                   static_cast<std::uint32_t>(frame.size() - 4));
  return frame;
}

std::string batch_of(const std::vector<std::string>& values, std::int64_t time,
                     const ProducerStamp& stamp, rbmq::Compression codec) {
  std::vector<rbmq::Record> records;
  for (const std::string& value : values) records.push_back({.value = bytes_of(value)});
  return make_batch(records, time, stamp, codec);
}

std::vector<std::string> values_in(rbmq::Bytes batches) {
  std::vector<std::string> values;
  RecordReader reader;
  BatchHeader header;
  while (const auto batch = take_batch(batches, header)) {
    require(checksum_matches(*batch) && reader.open(header, *batch), "a batch is damaged");
    for (rbmq::StoredRecord record; reader.next(record);) values.emplace_back(record.text());
  }
  require(batches.empty(), "a batch is cut short");
  return values;
}

KafkaClient::KafkaClient(const std::string& host_and_port, Workers workers)
    : workers_(std::move(workers)),
      socket_(rocketnet::must(rocketnet::internal::connect_socket(
          rocketnet::must(rocketnet::parse_address("tcp://" + host_and_port)).front()))) {
  rocketnet::internal::tune_socket(socket_, kTimeout);
}

void KafkaClient::send_bytes(std::string_view bytes) {
  const auto all_sent = [&] {
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    require(sent >= 0 || errno == EAGAIN, "the broker has closed the connection");
    bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
    return bytes.empty();
  };
  require(eventually(all_sent, workers_), "the broker does not read");
}

void KafkaClient::send_body(const Api& api, Version version, std::string_view body) {
  open_.emplace_back(++last_id_, version);
  send_bytes(frame_request(api, version, last_id_, body));
}

bool KafkaClient::read_some() {
  std::array<char, 64 * kKiB> bytes;  // NOLINT(*-member-init): filled as far as used.
  ssize_t got = 0;
  while ((got = ::recv(socket_.get(), bytes.data(), bytes.size(), 0)) > 0) {
    input_.append(bytes.data(), static_cast<std::size_t>(got));
  }
  return got < 0 && errno == EAGAIN;
}

std::optional<std::string> KafkaClient::receive_frame() {
  const auto length = [&] { return load_big_endian<std::uint32_t>(bytes_of(input_).data()); };
  const auto is_whole = [&] { return input_.size() >= 4 && input_.size() - 4 >= length(); };
  require(eventually([&] { return !read_some() || is_whole(); }, workers_), "no response came");
  if (!is_whole()) return {};
  std::string frame = input_.substr(4, length());
  input_.erase(0, 4 + frame.size());
  return frame;
}

Codec KafkaClient::open_response(const Api& api) {
  const auto frame = receive_frame();
  require(frame.has_value(), "the broker has closed the connection");
  const auto [expected_id, version] = open_.front();
  open_.pop_front();
  Codec codec(keep(*frame), arena_);
  std::int32_t id = 0;
  codec(id);
  require(id == expected_id, "the response is to another request");
  codec.set_version(version, version >= api.first_flexible);
  if (api.key != ApiVersions::kApi.key) codec.transfer_tags();
  return codec;
}

bool KafkaClient::stays_silent() {
  idle_for(std::chrono::milliseconds(30), workers_);
  return read_some() && input_.empty();
}

void KafkaClient::stop_sending() { ::shutdown(socket_.get(), SHUT_WR); }

// One partition

void KafkaClient::send_batch(std::string_view topic, std::string_view batch, std::int16_t acks,
                             std::int32_t timeout_ms) {
  send<Produce>({{}, acks, timeout_ms, in<Produce::Batch>(topic, {{0, {bytes_of(batch)}}})});
  if (acks == 0) expect_no_response();
}

Produce::Partition KafkaClient::produced() { return receive<Produce>().topics[0].partitions[0]; }

Produce::Partition KafkaClient::produce(std::string_view topic, std::string_view batch) {
  send_batch(topic, batch);
  return produced();
}

void KafkaClient::send_fetch(std::string_view topic, rbmq::Offset offset, std::int32_t wait_ms,
                             std::int32_t min_bytes, std::int32_t epoch) {
  send<Fetch>({.max_wait_ms = wait_ms,
               .min_bytes = min_bytes,
               .topics = in<Fetch::Wanted>(
                   topic, {{.current_epoch = epoch, .offset = offset, .max_bytes = INT32_MAX}})});
}

Fetch::Partition KafkaClient::fetched() { return receive<Fetch>().topics[0].partitions[0]; }

Fetch::Partition KafkaClient::fetch(std::string_view topic, rbmq::Offset offset) {
  send_fetch(topic, offset);
  return fetched();
}

// Groups

std::string KafkaClient::find_coordinator(std::string_view group) {
  FindCoordinator::Found found;
  const auto is_found = [&] {
    found = call<FindCoordinator>({.keys = list({group})}).all[0];
    return found.error == Code::kNone;
  };
  require(eventually(is_found, workers_), "the group has no coordinator");
  return std::string(found.address.host) + ":" + std::to_string(found.address.port);
}

void KafkaClient::await_groups(std::string_view group) {
  (void)find_coordinator(group);
  const auto is_loaded = [&] {
    return call<DescribeGroups>({list({group})}, 5).groups[0].error == Code::kNone;
  };
  require(eventually(is_loaded, workers_), "the group's coordinator does not serve it");
}

JoinGroup::Request KafkaClient::join_request(std::string_view group, MemberName name) {
  // A consumer's metadata: its version, and then the one topic "t".
  const rbmq::Bytes subscription = keep({"\0\0\0\0\0\1\0\1t", 9});
  return {group, 600'000,    600'000,
          name,  "consumer", list<JoinGroup::Protocol>({{"range", subscription}})};
}

JoinGroup::Response KafkaClient::join_alone(std::string_view group) {
  const auto invited = call<JoinGroup>(join_request(group, {}));
  require(invited.error == Code::kMemberIdRequired, "the broker gave no member id");
  const auto joined = call<JoinGroup>(join_request(group, {invited.member_id}));
  const auto synced = call<SyncGroup>(
      {.group = group,
       .generation = joined.generation,
       .member = {joined.member_id},
       .assignments = list<SyncGroup::Assignment>({{joined.member_id, keep("all")}})});
  require(synced.error == Code::kNone && text_of(synced.assignment) == "all",
          "it got no assignment");
  return joined;
}

Code KafkaClient::commit(std::string_view group, std::string_view topic, rbmq::Offset offset,
                         std::int32_t generation, std::string_view member) {
  return call<OffsetCommit>(
             {group, generation, {member}, -1, in<OffsetCommit::Position>(topic, {{0, offset}})})
      .topics[0]
      .partitions[0]
      .error;
}

rbmq::Offset KafkaClient::committed(std::string_view group, std::string_view topic) {
  const auto found =
      call<OffsetFetch>(
          {.all = list<OffsetFetch::Wanted>({{group, in<PartitionIndex>(topic, {0})}})})
          .all[0];
  require(found.error == Code::kNone, "the group's offsets were refused");
  return found.topics[0].partitions[0].offset;
}

}  // namespace rocket::test
