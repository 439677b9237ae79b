// Plays three clients of a Kafka port, with requests that are sensible, damaged or arbitrary. The
// port must not crash, and must let go of every connection once it drains.

#include <sys/socket.h>

#include "base/check.h"
#include "kafka/memory_node.h"
#include "rbmq/kafka/port.h"
#include "rbmq/kafka/requests.h"
#include "rbmq/records/batch_builder.h"
#include "rocketnet/log.h"
#include "transport/tcp/socket.h"

namespace {

using namespace rbmq::internal;
using namespace rbmq::internal::kafka;
using rbmq::Bytes;
using rocketnet::must;

constexpr std::string_view kSecret = "the fuzzer's own secret";

/// The fuzzer's bytes, and then zeros.
struct Choices {
  std::uint8_t next() {
    const std::string_view taken = take(1);
    return taken.empty() ? 0 : static_cast<std::uint8_t>(taken[0]);
  }
  std::string_view take(std::size_t count) {
    return std::exchange(rest, rest.substr(std::min(count, rest.size()))).substr(0, count);
  }
  std::int16_t small() { return static_cast<std::int16_t>(next() % 6 - 1); }
  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[next() % values.size()];
  }

  std::string_view rest;
};

struct Client {
  rocketnet::internal::Fd socket;
  std::string input;
  std::string member_id;
  std::int32_t generation = -1;
};

/// Chance alone almost never finds a request that the port would act on. Each carries its key and
/// its version as its correlation id.
class Composer {
 public:
  Composer(Choices& choices, const Client& client) : choose_(choices), client_(client) {}

  std::string compose(const Api& api, Version version) {
    RequestHeader header{api.key, version, api.key << 8 | version, "fuzz"};
    codec_(header).set_version(version, version >= api.first_flexible);
    codec_.transfer_tags();
    if (!add_about_records(api.key) && !add_about_groups(api.key) && !add_about_topics(api.key))
      bytes_.append(bytes_of(choose_.take(choose_.next())));
    return std::string(text_of(bytes_.bytes()));
  }

 private:
  template <class Kind>
  bool add(std::int16_t key, const std::function<typename Kind::Request()>& make) {
    if (key != Kind::kApi.key) return false;
    auto request = make();
    return !codec_(request).failed();
  }
  template <class T>
  List<T> one(T item) {
    const auto list = arena_.list<T>(1 + choose_.next() % 2);
    std::ranges::fill(list, item);
    return list;
  }
  template <class T>
  List<ByTopic<T>> in_topic(T item) {
    return one(ByTopic<T>{topic(), one(item)});
  }
  Text topic() { return choose_.among<Text>({"t", "t", "u", "", kOffsetsTopic}); }
  Text group() { return choose_.among<Text>({"g", "g", "g", "h", ""}); }
  MemberName member() {
    return {choose_.among<Text>({client_.member_id, client_.member_id, ""}),
            choose_.among<NullableText>({{}, {}, "i", "j"})};
  }

  /// Its checksum is mended after the damage.
  Bytes batch() {
    const rbmq::Record record{.value = bytes_of(choose_.take(choose_.next()))};
    std::string made =
        make_batch({&record, 1}, 1, {}, static_cast<rbmq::Compression>(choose_.next() % 5));
    if (const std::size_t at = choose_.next(); at > 0 && at < made.size())
      made[at] = static_cast<char>(choose_.next());
    if (const auto header = read_batch_header(bytes_of(made)))
      seal_batch(std::as_writable_bytes(std::span(made)), *header);
    return bytes_of(arena_.copy(made));
  }

  bool add_about_records(std::int16_t key) {
    const auto n = [this] { return choose_.small(); };
    return add<Produce>(key,
                        [&]() -> Produce::Request {
                          return {{}, n(), 0, in_topic(Produce::Batch{n(), {batch()}})};
                        }) ||
           add<Fetch>(key,
                      [&]() -> Fetch::Request {
                        return {
                            -1,       n() * 1000,
                            n() * 50, n() * 100,
                            0,        0,
                            -1,       in_topic(Fetch::Wanted{n(), n(), n(), -1, -1, n() * 100})};
                      }) ||
           add<ListOffsets>(key,
                            [&]() -> ListOffsets::Request {
                              return {-1, 0, in_topic(ListOffsets::Wanted{n(), n(), -n()})};
                            }) ||
           add<DeleteRecords>(key,
                              [&]() -> DeleteRecords::Request {
                                return {in_topic(DeleteRecords::Wanted{n(), n()})};
                              }) ||
           add<OffsetForLeaderEpoch>(
               key,
               [&]() -> OffsetForLeaderEpoch::Request {
                 return {-1, in_topic(OffsetForLeaderEpoch::Wanted{n(), n(), n()})};
               }) ||
           add<SaslHandshake>(key,
                              [&]() -> SaslHandshake::Request {
                                return {kSaslMechanisms.at(choose_.next() % 3U)};
                              }) ||
           add<SaslAuthenticate>(key, [&]() -> SaslAuthenticate::Request {
             return {bytes_of(choose_.among<Text>(
                 {"n,,n=u,r=x", "c=biws,r=x,p=", choose_.take(choose_.next())}))};
           });
  }

  bool add_about_groups(std::int16_t key) {
    const std::int32_t generation = choose_.among({client_.generation, client_.generation, -1});
    const auto index = [this] { return PartitionIndex{choose_.small()}; };
    return add<JoinGroup>(
               key,
               [&]() -> JoinGroup::Request {
                 return {group(),
                         6000,
                         choose_.among({0, 0, 60'000}),
                         member(),
                         "consumer",
                         one(JoinGroup::Protocol{choose_.among<Text>({"a", "a", "b"}),
                                                 bytes_of(choose_.take(choose_.next() % 12U))})};
               }) ||
           add<SyncGroup>(key,
                          [&]() -> SyncGroup::Request {
                            return {
                                group(),  generation,
                                member(), {},
                                {},       one(SyncGroup::Assignment{member().id, bytes_of("x")})};
                          }) ||
           add<Heartbeat>(key,
                          [&]() -> Heartbeat::Request {
                            return {group(), generation, member()};
                          }) ||
           add<LeaveGroup>(key,
                           [&]() -> LeaveGroup::Request {
                             return {group(), member().id, one(LeaveGroup::Leaver{member()})};
                           }) ||
           add<OffsetCommit>(key,
                             [&]() -> OffsetCommit::Request {
                               return {group(), generation, member(), -1,
                                       in_topic(OffsetCommit::Position{index(), 1})};
                             }) ||
           add<OffsetFetch>(key,
                            [&]() -> OffsetFetch::Request {
                              OffsetFetch::Wanted wanted{group(), in_topic(index())};
                              if (choose_.next() % 2 == 0) (wanted.topics = {}).is_null = true;
                              return {wanted, one(wanted)};
                            }) ||
           add<OffsetDelete>(key,
                             [&]() -> OffsetDelete::Request {
                               return {group(), in_topic(index())};
                             }) ||
           add<DescribeGroups>(key, [&]() -> DescribeGroups::Request { return {one(group())}; }) ||
           add<DeleteGroups>(key, [&]() -> DeleteGroups::Request { return {one(group())}; });
  }

  bool add_about_topics(std::int16_t key) {
    using Alter = IncrementalAlterConfigs;
    const Uuid id = to_uuid(choose_.next() % 4U);
    return add<Metadata>(key,
                         [&]() -> Metadata::Request {
                           return {one(Metadata::Wanted{id, topic()})};
                         }) ||
           add<CreateTopics>(key,
                             [&]() -> CreateTopics::Request {
                               return {one(CreateTopics::Wanted{topic(), choose_.small()})};
                             }) ||
           add<DeleteTopics>(key,
                             [&]() -> DeleteTopics::Request {
                               return {one(DeleteTopics::Wanted{{}, id}), one(topic())};
                             }) ||
           add<DescribeConfigs>(
               key,
               [&]() -> DescribeConfigs::Request {
                 return {one(DescribeConfigs::Wanted{kTopicResource, topic()}), true};
               }) ||
           add<Alter>(key, [&]() -> Alter::Request {
             return {one(Alter::Wanted{
                 kTopicResource, topic(),
                 one(Alter::Change{"cleanup.policy", static_cast<std::int8_t>(choose_.small()),
                                   "compact"})})};
           });
  }

  Choices& choose_;
  const Client& client_;
  Arena arena_;
  ByteQueue bytes_;
  Codec codec_{bytes_};
};

void send_frame(const Client& client, std::string frame, Choices& choose) {
  const auto length = static_cast<std::uint32_t>(frame.size());
  frame.insert(0, 4, '\0');
  store_big_endian(reinterpret_cast<std::byte*>(frame.data()), length);
  for (int damage = choose.next() - 250; damage > 0; --damage) {
    const std::size_t at = choose.next() % frame.size();
    frame[at] = static_cast<char>(choose.next());
  }
  (void)::send(client.socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
}

/// Learns its member id and generation from the responses to its joins.
void read_responses(Client& client) {
  std::array<char, 4096> bytes{};
  ssize_t got = 0;
  while ((got = ::recv(client.socket.get(), bytes.data(), bytes.size(), 0)) > 0) {
    client.input.append(bytes.data(), static_cast<std::size_t>(got));
  }
  if (got == 0 || errno != EAGAIN) client = {};
  for (;;) {
    Arena arena;
    Codec stream(bytes_of(client.input), arena);
    Bytes frame;
    if (stream(frame).failed()) return;
    Codec codec(frame, arena);
    std::int32_t id = 0;
    JoinGroup::Response joined;
    codec(id);
    const auto version = static_cast<Version>(id & 0xff);
    codec.set_version(version, version >= JoinGroup::kApi.first_flexible);
    codec.transfer_tags();
    if (id >> 8 == JoinGroup::kApi.key && !codec(joined).failed()) {
      client.member_id = joined.member_id;
      client.generation = joined.generation;
    }
    client.input.erase(0, 4 + frame.size());
  }
}

void disturb(rocket::test::MemoryNode& node, std::uint8_t how) {
  const bool on = how / 8 % 2 == 1;
  if (how % 8 == 0) node.hold_commits(on);
  if (how % 8 == 1) node.set_room(on);
  if (how % 8 == 2) node.change_leaders();
  if (how % 8 == 3) node.is_cold = on;
  if (how % 8 == 4) node.disk = on ? refuse({Code::kStorageError}) : Outcome<void>();
}

void read_as_stored(Bytes bytes) {
  Arena arena;
  GroupKey key;
  OffsetValue offset;
  MembersValue members;
  (void)decode_key(bytes, key);
  (void)decode_value(bytes, offset);
  if (decode_value(bytes, arena, members))
    ROCKET_CHECK(encode_value(members).size() <= bytes.size());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rocketnet::set_log_level(rocketnet::LogLevel::kOff);
  Choices choose{{reinterpret_cast<const char*>(data), size}};
  read_as_stored(bytes_of(choose.rest));

  Worker worker;
  std::optional<rocket::test::MemoryNode> node;
  const bool has_secret = choose.next() > 240;
  const auto port =
      must(Port::bind(worker, {.address = "127.0.0.1:0",
                               .network = {.secret = std::string(has_secret ? kSecret : "")},
                               .max_group_bytes = 8 * kKiB}));
  replication::Endpoints endpoints;
  port->advertise(endpoints);
  node.emplace(worker, endpoints);
  node->add_topic("t", 3);
  (void)node->create_topic({.name = std::string(kOffsetsTopic), .is_internal = true}, [](auto) {});
  port->start(*node);

  std::array<Client, 3> clients;
  while (!choose.rest.empty()) {
    const std::uint8_t step = choose.next();
    Client& client = clients.at(step % 3U);
    if (!client.socket)
      client.socket =
          must(rocketnet::internal::connect_socket({"tcp", "127.0.0.1", endpoints.kafka_port}));
    if (step >= 250) {
      rocketnet::internal::close_abruptly(std::exchange(client, {}).socket);
    } else if (step >= 230) {
      disturb(*node, choose.next());
    } else {
      const Api& api = routes()[choose.next() % routes().size()].api;
      const auto version = static_cast<Version>(
          api.versions.first + choose.next() % (api.versions.last - api.versions.first + 1));
      send_frame(client, Composer(choose, client).compose(api, version), choose);
      // The shortest rebalance takes a millisecond.
      if (api.key == JoinGroup::kApi.key && step < 60)
        (void)worker.poll_until([] { return false; }, std::chrono::milliseconds(2));
    }
    while (worker.poll() > 0) {
    }
    for (Client& reader : clients) {
      if (reader.socket) read_responses(reader);
    }
  }

  (void)port->positions();
  node->hold_commits(false);
  node->set_room(true);
  // A reset leaves no socket behind to use up the host's ports.
  for (Client& client : clients) {
    if (client.socket) rocketnet::internal::close_abruptly(std::move(client.socket));
  }
  // A wrong password holds its connection for longer than an input should take.
  if (!has_secret)
    must(worker.poll_until([&] { return port->drain().has_value(); }, std::chrono::seconds(20)));
  return 0;
}
