// What a node lends and refuses to a holder of a credential who does without the library.

#include <sys/mman.h>

#include <set>

#include "format/meganode_id.h"
#include "format/table_records.h"
#include "nessie/guarded_store.h"
#include "protocol/description.h"
#include "protocol/table.h"
#include "protocol/transaction.h"
#include "rocketnet/worker.h"

namespace nessie::test {
namespace {

using internal::Method;
using internal::RpcMessage;
using internal::StepHead;
using internal::TransactionStep;
using rocketnet::Access;
using rocketnet::Op;

/// Sends a node's first worker whatever it is told to.
class BareClient final : public rocketnet::ConnectionHandler {
 public:
  BareClient(const GuardedStore& store, const std::string& secret) {
    rocketnet::NetworkOptions network = network_options();
    network.secret = secret;
    connection = must(worker.connect(store.address(), internal::node_connect_options(network)));
    connection.set_handler(this);
  }

  /// The body of the reply. It asks again while the node is unavailable, as the library would.
  Result<std::string> call(const RpcMessage& message) {
    Result<std::string> reply;
    EXPECT_TRUE(eventually([&] {
      reply = call_once(message);
      return reply || reply.error().code() != Errc::kPeerLost || connection.error();
    }));
    return reply;
  }
  Result<std::string> call_once(const RpcMessage& message) {
    const rocketnet::internal::RpcHeader header{
        1, message.method, rocketnet::internal::RpcKind::kRequest,
        static_cast<std::uint16_t>(message.head.size() + message.key.size())};
    std::string bytes(rocketnet::text_of(internal::encode(header)));
    for (const auto part : {message.head, message.key, message.body})
      bytes += rocketnet::text_of(part);
    reply_.reset();
    must(connection.post(Op::send(rocketnet::bytes_of(bytes))));
    must(worker.poll_until([&] { return reply_ || connection.error(); }, kTimeout));
    return reply_ ? *reply_ : rocketnet::fail(*connection.error());
  }
  template <class Request>
  Result<std::string> call(const Request& request, std::string_view key = {},
                           std::string_view body = {}) {
    return call(RpcMessage::of(request, rocketnet::bytes_of(key), rocketnet::bytes_of(body)));
  }
  internal::Description join() {
    const std::string body = must(call(internal::JoinRequest{.session = worker.random_seed()}));
    return must(internal::decode_description(rocketnet::bytes_of(body)));
  }
  Result<void> perform(const Op& op) {
    return connection.post(op).and_then(
        [&](auto ticket) { return connection.wait(ticket, kTimeout); });
  }

  rocketnet::Worker worker;
  rocketnet::Connection connection;

 private:
  void on_message(rocketnet::Bytes bytes) override {
    const auto header = internal::take<rocketnet::internal::RpcHeader>(bytes).value();
    const RpcMessage message{header.kind, header.id, header.method, bytes.first(header.head_bytes)};
    if (!message.is_reply()) return;
    reply_ = std::string(rocketnet::text_of(bytes.subspan(header.head_bytes)));
    if (header.kind == rocketnet::internal::RpcKind::kFailure)
      reply_ = rocketnet::fail(message.error());
  }

  std::optional<Result<std::string>> reply_;
};

class Lending : public TransportTest {};
ROCKET_TEST_ON(Lending, "shm", "tcp", "rdma");

TEST_P(Lending, AReaderCannotWriteAndANarrowClientIsLentNothing) {
  GuardedStore store(scheme(), GuardedStore::Kind::kDirect, true, 1);
  must(store.root.put("b:1", "private"));
  std::uint64_t word = 0;
  const auto into = std::as_writable_bytes(std::span(&word, 1));

  BareClient reader(store, GuardedStore::credential({"read:*", "write:a*"}));
  const rocketnet::RemoteRegion lent = reader.join().info.region;
  EXPECT_EQ(lent.access, Access::kRead);
  ASSERT_OK(reader.perform(Op::read(into, lent.at(0))));
  if (scheme() == "shm") {
    const rocketnet::Bytes memory = reader.connection.mapped(lent);
    ASSERT_FALSE(memory.empty());
    EXPECT_NE(::mprotect(const_cast<std::byte*>(memory.data()), 4096, PROT_READ | PROT_WRITE), 0);
  }
  const std::uint64_t original = word;
  word = ~word;
  EXPECT_FALSE(reader.perform(Op::write(into, lent.at(0))) && reader.perform(Op::fence()));
  BareClient root(store, kRootSecret);
  ASSERT_OK(root.perform(Op::read(into, root.join().info.region.at(0))));
  EXPECT_EQ(word, original);

  for (const char* const allowed : {"all:a:*", "write,admin:*"}) {
    BareClient narrow(store, GuardedStore::credential({allowed}));
    const rocketnet::RemoteRegion none = narrow.join().info.region;
    EXPECT_EQ(none.access, Access::kNone);
    EXPECT_EQ(none.bytes, 0U);
    EXPECT_FALSE(narrow.perform(Op::read(into, lent.at(0))));
  }
}

TEST(BareRights, ByDefaultNoCredentialMapsWhatARevocationCouldNotTakeBack) {
  const GuardedStore store("shm");
  EXPECT_EQ(BareClient(store, GuardedStore::credential({"all:*"})).join().info.region.bytes, 0U);
  EXPECT_EQ(BareClient(store, kRootSecret).join().info.region.access, Access::kAll);
}

TEST(BareRights, NoCredentialPassesForANode) {
  const GuardedStore store("tcp", GuardedStore::Kind::kDurable);
  BareClient full(store, GuardedStore::credential({"all:*"}));
  EXPECT_ERROR(full.call(internal::JoinRequest{.is_node = 1}), Errc::kDenied, "needs the root");
  full.join();
  const std::set<Method> for_clients{
      Method::kDescribe, Method::kJoin,       Method::kOperate,   Method::kStatus,
      Method::kPing,     Method::kAmend,      Method::kMakeRoom,  Method::kGoodbye,
      Method::kSettled,  Method::kLeaked,     Method::kReadLease, Method::kScan,
      Method::kUsed,     Method::kTransact,   Method::kDump,      Method::kResize,
      Method::kRange,    Method::kEraseRange, Method::kLoad,      Method::kRepairTables};
  const std::array<std::byte, 256> zeros{};
  for (std::uint32_t method = 0; method < 128; ++method) {
    if (for_clients.contains(static_cast<Method>(method))) continue;
    const RpcMessage message{.method = method, .head = zeros};
    EXPECT_ERROR(full.call(message), Errc::kDenied, "needs the root") << method;
  }
}

TEST(BareRights, ANarrowClientCannotTakeOverAnothersSession) {
  const GuardedStore store("tcp", GuardedStore::Kind::kDirect, false, 1);
  BareClient owner(store, kRootSecret);
  BareClient narrow(store, GuardedStore::credential({"all:a*"}));
  for (BareClient* const client : {&owner, &narrow}) {
    ASSERT_OK(client->call(internal::JoinRequest{.session = 77}));
  }
  EXPECT_OK(owner.call(internal::PingRequest{}));
}

/// A holder for the table `a`, who knows the id of `b`'s meganode. That lies on the second shard,
/// and the key with which each transaction starts lies on the first.
class ForgedSteps : public testing::TestWithParam<GuardedStore::Kind> {
 protected:
  ForgedSteps() {
    const std::uint64_t store_id = holder.join().shard_map.store_id;
    const auto on_shard = [&](unsigned shard, const std::string& start, const std::string& prefix) {
      std::string name = start;
      while (internal::shard_of_key(rocketnet::bytes_of(prefix + name), store_id, 2) != shard)
        name += "x";
      return name;
    };
    const std::string records = internal::table_record_key("");
    own_key = on_shard(0, "a", "");
    own_table = on_shard(0, "a", records);
    near_table = on_shard(0, "b", records);
    far_table = on_shard(1, "b", records);
    for (const std::string& table : {near_table, far_table})
      must(store.root.table(table).put("k", "private"));
  }

  internal::MeganodeId id_of(const std::string& table) { return record_of(table).meganodes[0].id; }

  internal::TableRecord record_of(const std::string& table) {
    BareClient root(store, kRootSecret);
    root.join();
    std::string steps;
    TransactionStep{{}, own_key, {}}.append_to(steps);
    TransactionStep{{.action = StepHead::Action::kRead}, internal::table_record_key(table), {}}
        .append_to(steps);
    const std::string reply = must(root.call(internal::TransactRequest{}, {}, steps));
    return must(internal::TableRecord::decode(reply.substr(sizeof(internal::StepResult))));
  }

  Result<std::string> transact(std::initializer_list<TransactionStep> forged) {
    std::string steps;
    TransactionStep{put, own_key, "written"}.append_to(steps);
    for (const TransactionStep& step : forged) step.append_to(steps);
    return holder.call(internal::TransactRequest{}, {}, steps);
  }

  const StepHead put{.version = 5,
                     .expiry_ms = kNever.time_since_epoch().count(),
                     .action = StepHead::Action::kPut};
  GuardedStore store{"tcp", GetParam()};
  BareClient holder{store, GuardedStore::credential({"all:a*"})};
  std::string own_key;
  std::string own_table;
  std::string near_table;
  std::string far_table;
};
INSTANTIATE_TEST_SUITE_P(, ForgedSteps,
                         testing::Values(GuardedStore::Kind::kDirect, GuardedStore::Kind::kDurable),
                         [](const auto& kind) { return kind.index == 0 ? "direct" : "durable"; });

/// Only the direct store splits them, since the other keeps nothing but snapshots.
TEST_P(ForgedSteps, AreNotNeededToUseAndDropATableThatHasBeenSplit) {
  Client client = store.open(GuardedStore::credential({"all:a*"}));
  const Table table = client.table(own_table);
  constexpr int kKeys = 64;
  for (int key = 0; key < kKeys; ++key) {
    ASSERT_OK(table.put(std::to_string(key), std::string(kKiB, 'v')));
  }
  if (GetParam() == GuardedStore::Kind::kDirect) {
    ASSERT_TRUE(eventually([&] { return record_of(own_table).meganodes.size() > 1; }));
  }
  int keys = 0;
  for (const Result<TableEntry>& entry : table.range()) keys += entry ? 1 : 0;
  EXPECT_EQ(keys, kKeys);
  EXPECT_OK(client.drop_table(own_table));
  EXPECT_EQ(store.root.table(own_table).exists(), false);
}

TEST_P(ForgedSteps, ReachNoOtherTablesMeganode) {
  using enum StepHead::Action;
  StepHead create = put;
  create.conditional = 1;
  const std::string own_record = internal::table_record_key(own_table);
  const std::string claim = internal::MeganodeRecord{own_table, {}, std::nullopt}.encode();
  for (const std::string& table : {near_table, far_table}) {
    const internal::MeganodeId id = id_of(table);
    const std::string entry = internal::entry_key(id, "k");
    const std::string record = internal::meganode_record_key(id);
    for (const StepHead::Action action : {kCheck, kRead, kErase, kCheckTail, kMoveOut}) {
      EXPECT_ERROR(transact({{{.action = action}, entry, {}}}), Errc::kDenied);
    }
    EXPECT_ERROR(transact({{put, entry, "forged"}}), Errc::kDenied, "lacks the right write");
    EXPECT_ERROR(transact({{{.action = kErase}, record, {}}}), Errc::kDenied, "right admin");
    EXPECT_ERROR(transact({{{.action = kRead}, record, {}}}), Errc::kDenied);
    EXPECT_ERROR(transact({{put, record, claim}}), Errc::kDenied);
    const std::string pointer = internal::TableRecord{{{id, ""}}}.encode();
    EXPECT_ERROR(transact({{create, own_record, pointer}}), Errc::kDenied);
    EXPECT_ERROR(transact({{create, own_record, pointer}, {put, record, claim}}), Errc::kDenied);
    EXPECT_ERROR(transact({{{.action = kRead}, internal::table_record_key(table), {}}}),
                 Errc::kDenied);
    EXPECT_EQ(store.root.table(table).get("k"), "private");
  }
  // Its own meganode may not be given to another table either.
  const internal::MeganodeId own_id = internal::first_meganode_id(own_table, put.version);
  const std::string pointer = internal::TableRecord{{{own_id, ""}}}.encode();
  const std::string record = internal::meganode_record_key(own_id);
  const std::string gift = internal::MeganodeRecord{near_table, {}, std::nullopt}.encode();
  EXPECT_ERROR(transact({{create, own_record, pointer}, {put, record, gift}}), Errc::kDenied);
  EXPECT_ERROR(store.root.get(own_key), Errc::kNotFound);
  EXPECT_OK(transact({}));

  const internal::MeganodeId id = id_of(near_table);
  const std::string entry = internal::entry_key(id, "k");
  EXPECT_ERROR(holder.call(internal::OperateRequest{.value_limit = 99}, entry), Errc::kDenied);
  EXPECT_ERROR(holder.call(internal::OperateRequest{.verb = Verb::kErase}, entry), Errc::kDenied);
  EXPECT_ERROR(holder.call(internal::RangeRequest{.meganode = id}), Errc::kDenied);
  EXPECT_ERROR(holder.call(internal::EraseRangeRequest{.meganode = id}), Errc::kDenied);
  EXPECT_ERROR(holder.call(internal::LoadRequest{.meganode = id}), Errc::kDenied);
}

}  // namespace
}  // namespace nessie::test
