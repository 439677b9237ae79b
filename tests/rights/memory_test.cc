// What a client is sent and lent when it goes round the library, and after its credential has
// ended.

#include <sys/mman.h>

#include <sstream>

#include "core/internal_access.h"
#include "kafka/raw_client.h"
#include "rbmq/common/service.h"
#include "rbmq/native/protocol.h"
#include "rights/table.h"
#include "rocketbufs/rbmq_producer.h"
#include "rocketnet/reload.h"

namespace rocket::test {
namespace {

namespace native = rbmq::internal::native;
using rocketbufs::internal::InternalAccess;

class BufferRights : public TransportTest {
 protected:
  const LogCapture log;
  const Holder root = Holder();
};
ROCKET_TEST_ON(BufferRights, "shm", "tcp", "rdma", "srdma");

TEST_P(BufferRights, AServerThatKnowsNothingOfRightsAdmitsOnlyFullOnes) {
  const rocketbufs::Listener listener(fresh_address(), root.runtime);
  check_table(
      holders_on(scheme(), "FR"),
      {{"connect", "F", "every right", [&](const Holder& holder) {
          return outcome_of(rocketbufs::Connection::open(listener.address(), holder.runtime));
        }}});
}

TEST_P(BufferRights, OnlyAPermittedBufferIsSentEvenIfTheServerOverlooksASubscription) {
  rocketbufs::rOut out(root.runtime);
  for (const rocketbufs::bid_t bid : {1, 2}) {
    must(out.create_buffer(bid, 4096));
    must(out.deliver(out.get_output_segment(bid, 1), 1));
  }
  rocketbufs::Listener listener =
      must(InternalAccess::listen_with_rights(fresh_address(), root.runtime));
  listener.set_conn_cb([&](rocketbufs::Connection& caller) {
    InternalAccess::set_permitted(caller, 2, true);
    must(out.add_conn(caller));
  });
  const Holder reader = holders("r").front();
  rocketbufs::rIn in(rocketbufs::Connection(listener.address(), reader.runtime));
  for (const rocketbufs::bid_t bid : {1, 2}) must(in.subscribe(bid, 4096));
  ASSERT_TRUE(eventually([&] { return in.get_buf_ref(2).size() == 1; }));
  EXPECT_EQ(in.get_buf_ref(1).size(), 0U);
  EXPECT_EQ(out.subscriber_count(1), 0U);
}

/// Opens "a.s" for one purpose, and is free to use it for another.
struct RawNativeClient final : rbmq::internal::MessageLink::Handler {
  RawNativeClient(const std::string& address, const Holder& holder, rocketnet::Right purpose) {
    const auto dialing = rbmq::internal::MessageLink::dial(
        worker, address, {holder.options.network, std::string(rbmq::internal::kNativeTag)}, {},
        [&](auto dialed) {
          link = must(std::move(dialed));
          link->set_handler(*this);
        });
    must(worker.poll_until([&] { return link != nullptr; }, kTimeout));
    EXPECT_EQ(call(native::Message::kOpen, {.value = static_cast<int>(purpose)},
                   rocketnet::bytes_of("a.s")),
              native::Message::kLayout);
  }

  native::Message call(native::Message type, const native::Head& head, rbmq::Bytes payload) {
    answer.reset();
    native::send_message(*link, type, head, payload);
    must(worker.poll_until([&] { return answer.has_value(); }, kTimeout));
    return *answer;
  }

  void on_message(std::uint16_t type, rbmq::Bytes /*head*/, rbmq::Bytes payload) override {
    answer = static_cast<native::Message>(type);
    text = rocketnet::text_of(payload);
  }
  void on_closed(const rbmq::Error& why) override { ADD_FAILURE() << why.message(); }

  rocketnet::Worker worker;
  std::unique_ptr<rbmq::internal::MessageLink> link;
  std::optional<native::Message> answer;
  std::string text;
};

struct RevokedNames {
  void revoke(const std::string& names) const {
    files.write("revoked", names);
    must(rocketnet::reload());
  }
  [[nodiscard]] rbmq::Options server_options() const {
    rbmq::Options options = options_with(kRoot);
    options.network.revoked_file = files.write("revoked", "");
    return options;
  }

  const TempDir files;
};

class BrokerRights : public TransportTest, protected RevokedNames, protected SharedBroker {
 protected:
  BrokerRights() : SharedBroker(scheme(), server_options()) {}

  void produce(std::string_view value) const {
    rbmq::Producer producer = must(rbmq::Producer::connect(address, "a.s", {}, root.options));
    (void)must(producer.send(value));
    must(producer.flush(kTimeout));
  }

  static bool receives(rbmq::Consumer& consumer, std::string_view value) {
    bool has_come = false;
    const auto check = [&](const rbmq::StoredRecord& record) {
      has_come |= record.text() == value;
    };
    return eventually([&] { return must(consumer.poll(check, 10ms)) > 0 && has_come; });
  }
};
ROCKET_TEST_ON(BrokerRights, "shm", "tcp", "rdma", "srdma");

TEST_P(BrokerRights, AConnectionThatWasOpenedForOneRightGivesNoOther) {
  produce("first");
  RawNativeClient reader(address, holders("r").front(), rocketnet::Right::kRead);
  EXPECT_EQ(reader.call(native::Message::kProduce, {0, 1}, rocketnet::bytes_of(batch_of({"x"}))),
            native::Message::kRefused);
  EXPECT_CONTAINS(reader.text, R"(lacks the right write on "a.s")");
  EXPECT_EQ(contents_of("a.s"), "first");

  RawNativeClient writer(address, holders("w").front(), rocketnet::Right::kWrite);
  const native::Subscription all{rbmq::StartPosition::Kind::kEarliest, 1};
  EXPECT_EQ(writer.call(native::Message::kSubscribe, {0, 1}, rocketnet::internal::encode(all)),
            native::Message::kRefused);
  EXPECT_CONTAINS(writer.text, R"(lacks the right read on "a.s")");
}

TEST_P(BrokerRights, EveryKindOfClientFailsForGoodOnceItIsRevoked) {
  const Holder holder = holders("m").front();
  Witness witness(address, holder, "a.t");
  const auto publisher = must(rbmq::Publisher::connect(address, holder.runtime, {1h}));
  const auto producer =
      must(rbmq::Producer::connect(address, "a.s", {.give_up_after = 1h}, holder.options));
  auto consumer =
      must(rbmq::Consumer::connect(address, "a.s", {.give_up_after = 1h}, holder.options));
  auto member =
      must(rbmq::QueueMember::join(address, "a.s", "a.g", {.reconnect_for = 1h}, holder.options));
  revoke("holder-m");
  EXPECT_ERROR(consumer.poll([](const auto&) {}, kTimeout), Errc::kDenied, "revoked");
  EXPECT_ERROR(member.receive(kTimeout), Errc::kDenied, "revoked");
  ASSERT_TRUE(eventually([&] { return witness.subscriber().error() && publisher.error(); }));
  EXPECT_ERROR(witness.subscriber().error(), Errc::kDenied, "revoked");
  EXPECT_ERROR(publisher.error(), Errc::kDenied, "revoked");
  ASSERT_TRUE(eventually([&] { return producer.error().has_value(); }));
  EXPECT_ERROR(producer.error(), Errc::kDenied, "revoked");
}

TEST_P(BrokerRights, AClientThatHasRenewedItsCredentialGoesOn) {
  rbmq::Options options = options_with("");
  options.network.secret_file =
      files.write("credential", make_credential(kRoot, "old", {"all:a.*"}));
  const auto kept = must(rocketnet::Secret::of(options.network));
  std::atomic<bool> is_back = false;
  auto subscriber = must(rbmq::Subscriber::connect(address, rbmq::Runtime(options)));
  subscriber.set_outage_cb([&](const auto& why) { is_back = !why; });
  auto consumer = must(rbmq::Consumer::connect(address, "a.s", {}, options));
  auto member = must(rbmq::QueueMember::join(address, "a.s", "a.g", {}, options));
  files.write("credential", make_credential(kRoot, "new", {"all:a.*"}));
  revoke("");
  revoke("old");
  ASSERT_TRUE(eventually([&] { return is_back.load(); }));
  produce("later");
  EXPECT_TRUE(receives(consumer, "later"));
  EXPECT_EQ(must(member.receive(kTimeout)).text(), "later");
}

class SharedMemoryRights : public BrokerRights {
 protected:
  /// Copies of the mappings of every partition's ring, as a client could keep its own.
  struct KeptRings {
    KeptRings() {
      std::istringstream maps(read_file("/proc/self/maps"));
      for (std::string line; std::getline(maps, line);) {
        const std::uintptr_t start = std::stoull(line, nullptr, 16);
        const std::uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
        if (end - start != native::kMaxTailBytes || line.find("memfd:") == std::string::npos)
          continue;
        // With no old size, this maps the same pages again.
        void* const copy = ::mremap(reinterpret_cast<void*>(start), 0, end - start, MREMAP_MAYMOVE);
        if (copy != MAP_FAILED) rings.emplace_back(static_cast<char*>(copy), end - start);
        // The broker is in this process too, and its own mapping is writable.
        if (line.find(" r--s ") != std::string::npos &&
            ::mprotect(copy, end - start, PROT_READ | PROT_WRITE) != 0)
          ++unwritable;
      }
    }
    KeptRings(const KeptRings&) = delete;
    KeptRings& operator=(const KeptRings&) = delete;
    ~KeptRings() {
      for (const std::span<char> ring : rings) ::munmap(ring.data(), ring.size());
    }

    [[nodiscard]] bool show(std::string_view text) const {
      return std::ranges::any_of(rings, [&](std::span<char> ring) {
        return ::memmem(ring.data(), ring.size(), text.data(), text.size()) != nullptr;
      });
    }

    std::vector<std::span<char>> rings;
    unsigned unwritable = 0;  ///< Those that cannot be made writable either.
  };

  /// Returns once the broker has that many readers of rings, and so has dropped any others.
  void await_ring_readers(int count, const std::vector<rbmq::Consumer*>& consumers) {
    ASSERT_TRUE(eventually([&] {
      for (rbmq::Consumer* const consumer : consumers)
        (void)consumer->poll([](const auto&) {}, 1ms);
      rocketnet::Metrics metrics;
      must(broker.add_stored_metrics(metrics));
      return bool(
          contains(metrics.text(), "\nrbmq_native_ring_readers " + std::to_string(count) + "\n"));
    }));
  }

  rbmq::Consumer consumer_as(const char* letter) const {
    return must(rbmq::Consumer::connect(address, "a.s", {}, holders(letter).front().options));
  }
};
ROCKET_TEST_ON(SharedMemoryRights, "shm");

TEST_P(SharedMemoryRights, AKeptRingCannotBeWrittenAndGetsNothingNewOnceItsReaderIsRevoked) {
  rbmq::Consumer revoked = consumer_as("r");
  await_ring_readers(1, {&revoked});
  produce("first");
  ASSERT_TRUE(receives(revoked, "first"));
  const KeptRings kept;
  EXPECT_EQ(kept.unwritable, 1U);
  rbmq::Consumer other = consumer_as("m");
  await_ring_readers(2, {&revoked, &other});
  produce("before the revocation");
  ASSERT_TRUE(receives(revoked, "before the revocation"));
  ASSERT_TRUE(kept.show("before the revocation"));
  revoke("holder-r");
  await_ring_readers(1, {&other});
  produce("after the revocation");
  ASSERT_TRUE(receives(other, "after the revocation"));
  EXPECT_FALSE(kept.show("after the revocation"));
}

TEST_P(SharedMemoryRights, ANoticeOfALostClientTellsATenantNothingOfIt) {
  const Holder tenant = holders("w").front();
  std::mutex mutex;
  std::string notice;
  auto publisher = must(rbmq::Publisher::connect(address, tenant.runtime));
  publisher.set_subscriber_lost_cb([&](auto, const rbmq::Error& why) {
    const std::lock_guard lock(mutex);
    notice = why.message();
  });
  (void)must(publisher.topic("a.t"));
  const Witness witness(address, holders("R").front(), ">");
  revoke("holder-R");
  ASSERT_TRUE(eventually([&] { return !(std::lock_guard(mutex), notice).empty(); }));
  EXPECT_EQ(notice.find("holder"), std::string::npos) << notice;
}

TEST_P(SharedMemoryRights, CommandsNameTheRightThatIsLackingAndSoDoesTheLog) {
  const std::string file = files.write("credential", holders("m").front().secret);
  const auto as_tenant = [&](Arguments words, std::string_view input = {}) {
    words.insert(words.end(), {"--secret-file", file});
    return run_rbmq(words, input);
  };
  EXPECT_EQ(as_tenant({"pub", address, "a.s"}, "job\n").status, 0);
  EXPECT_EQ(as_tenant({"sub", address, "a.s", "--group", "a.g", "--count", "1"}).output, "job\n");
  EXPECT_EQ(as_tenant({"topic", "list", address}).output, "a.s\n");
  const Witness own(address, root, "a.t");
  const Witness foreign(address, root, "b.t");
  const std::string stats = as_tenant({"stats", address, "--json"}).output;
  EXPECT_CONTAINS(stats, "a.t");
  EXPECT_FALSE(contains(stats, "b.t") || contains(stats, "sent_bytes")) << stats;
  const Outcome refused = as_tenant({"pub", address, "b.s"}, "job\n");
  EXPECT_EQ(refused.status, 3);
  EXPECT_CONTAINS(refused.errors, R"("holder-m" lacks the right write on "b.s")");

  // The process logs one refusal a second, once it has logged ten.
  auto publisher = must(rbmq::Publisher::connect(address, holders("m").front().runtime));
  EXPECT_TRUE(eventually([&] {
    return !publisher.topic("b.t") && log.has(R"("holder-m" lacks the right write on "b.t")");
  }));
}

}  // namespace
}  // namespace rocket::test
