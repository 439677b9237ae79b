// Each right and pattern against each operation of RBMQ's native clients.

#include "rbmq/admin/caller.h"
#include "rbmq/common/service.h"
#include "rights/table.h"
#include "rocketbufs/rbmq_producer.h"

namespace rocket::test {
namespace {

class NativeRights : public TransportTest, protected SharedBroker {
 protected:
  NativeRights() : SharedBroker(scheme()) {}

  Result<void> publish(const Holder& holder, const std::string& topic) const {
    rbmq::Publisher publisher = must(rbmq::Publisher::connect(address, holder.runtime));
    return publisher.publish(topic, holder.own("")).and_then([&] {
      return publisher.flush(kTimeout);
    });
  }

  auto subscribing(std::string pattern, rbmq::SubscribeOptions options = {}) const {
    return [=, this](const Holder& holder) {
      return subscriber(holder).subscribe(
          pattern, [](const rbmq::Message&) {}, options);
    };
  }

  rbmq::Subscriber subscriber(const Holder& holder) const {
    return must(rbmq::Subscriber::connect(address, holder.runtime));
  }

  auto reporting(std::string name, std::string group) const {
    return [=, this](const Holder& holder) {
      return shown(std::ranges::any_of(
          must(rbmq::Broker::query(address, holder.runtime)).entries,
          [&](const auto& entry) { return entry.name == name && entry.group == group; }));
    };
  }

  auto consuming(std::string topic) const {
    return [=, this](const Holder& holder) {
      return outcome_of(rbmq::Consumer::connect(address, topic, {}, holder.options));
    };
  }

  /// Each holder makes a new group, whose name starts with `start`.
  auto creating(std::string start, rbmq::QueueGroupOptions settings) const {
    return [=, this](const Holder& holder) {
      return rbmq::create_queue_group(address, "a.s", holder.own(start), settings, holder.options);
    };
  }

  auto joining(std::string topic, std::string group) const {
    return [=, this](const Holder& holder) {
      return outcome_of(rbmq::QueueMember::join(address, topic, group, {}, holder.options));
    };
  }

  rbmq::TopicAdmin admin_as(const Holder& holder) const {
    return must(rbmq::TopicAdmin::connect(address, holder.options));
  }

  auto listing(std::string topic) const {
    return [=, this](const Holder& holder) {
      const auto cluster = must(admin_as(holder).list());
      EXPECT_EQ(cluster.brokers.at(0).replicas == 0, cluster.topics.empty());
      return shown(std::ranges::count(cluster.topics, topic, &rbmq::TopicDescription::name) == 1);
    };
  }

  auto describing(std::string group) const {
    return [=, this](const Holder& holder) {
      const auto cluster = must(admin_as(holder).describe());
      return shown(std::ranges::any_of(cluster.topics, [&](const rbmq::TopicDescription& topic) {
        return std::ranges::count(topic.groups, group, &rbmq::GroupDescription::name) > 0;
      }));
    };
  }

  Result<void> call_as_replica(const Holder& holder) const {
    rocketnet::Worker worker;
    std::optional<Result<void>> outcome;
    const auto dialing = rbmq::internal::MessageLink::dial(
        worker, address, {holder.options.network, std::string(rbmq::internal::kReplicaTag)}, {},
        [&](const auto& link) { outcome = outcome_of(link); });
    must(worker.poll_until([&] { return outcome.has_value(); }, kTimeout));
    // This answer comes from behind the check, since the broker is alone.
    return !*outcome && contains(outcome->error().message(), "in no cluster") ? Result<void>()
                                                                              : *outcome;
  }

  Result<void> ask_as_broker(const Holder& holder) const {
    rocketnet::Worker worker;
    std::optional<Result<void>> outcome;
    rbmq::internal::admin::Caller caller(worker, address, holder.options.network, {});
    caller.call(rbmq::internal::admin::MessageType::kDescribeShare, {}, kTimeout,
                [&](const auto& reply) { outcome = outcome_of(reply); });
    must(worker.poll_until([&] { return outcome.has_value(); }, kTimeout));
    return *outcome;
  }

  const std::vector<Holder> everyone = holders_on(scheme(), "mb");
};
ROCKET_TEST_ON(NativeRights, "shm", "tcp", "tls", "rdma", "srdma");

TEST_P(NativeRights, OfPublishersAndSubscribers) {
  const Witness witness(address, root, "a.t");
  const auto is_stored = [&](const Holder& holder) {
    return outcome_of(subscriber(holder).is_stored("a.s"));
  };
  check_table(everyone,
              {{"publish", "FWwmtx", R"(write on "a.t")",
                [&](auto& holder) { return publish(holder, "a.t"); }},
               {"publish to a stored topic", "FWwmtx", R"(write on "a.s")",
                [&](auto& holder) { return publish(holder, "a.s"); }},
               {"subscribe", "FRrmtxg", R"(read on "a.t")", subscribing("a.t")},
               {"subscribe with a queue", "FRrmtxg", R"(read on "a.t")",
                subscribing("a.t", {rbmq::WhenSlow::kDropOldest})},
               {"subscribe to a stored topic", "FRrmtxg", R"(read on "a.s")", subscribing("a.s")},
               {"a last wildcard", "FRrmt", R"(read on "a.*")", subscribing("a.>")},
               {"a wildcard within", "FRrmt", R"(read on "a.*")", subscribing("a.*.heat")},
               {"a wildcard below a name", "FRrmt", R"(read on "a.t.*")", subscribing("a.t.>")},
               {"a first wildcard", "FR", R"(read on "*")", subscribing("*.t")},
               {"everything", "FR", R"(read on "*")", subscribing(">")},
               {"announce", "FRrmtxg", R"(read on "a.s")",
                [&](auto& holder) { return subscriber(holder).announce("a.s"); }},
               {"is_stored", "FRWArwamtxg", R"(read on "a.s")", is_stored}});
  const std::string writers = letters_of(everyone, "FWwmtx");
  EXPECT_EQ(witness.await(writers.size()), writers);
  EXPECT_EQ(contents_of("a.s"), writers);
}

TEST_P(NativeRights, OfGroupsInMemoryAndStatistics) {
  const Witness witness(address, root, "a.t");
  const auto create = [&](const Holder& holder) {
    return rbmq::Broker::create_group(address, "a.t", "a.g", holder.runtime);
  };
  const auto deleting = [&](const std::string& start) {
    return [&, start](const Holder& holder) {
      must(rbmq::Broker::create_group(address, "a.t", holder.own(start), root.runtime));
      return outcome_of(
          rbmq::Broker::delete_group(address, "a.t", holder.own(start), true, holder.runtime));
    };
  };
  const auto totals = [&](const Holder& holder) {
    const auto report = must(rbmq::Broker::query(address, holder.runtime));
    EXPECT_EQ(report.totals.subscribers > 0, report.has_totals);
    return shown(report.has_totals);
  };
  must(rbmq::Broker::create_group(address, "a.t", "b.g", root.runtime));
  check_table(
      everyone,
      {{"join", "Fmtg", R"(read on "a.t")", subscribing("a.t", {.group = "a.g"})},
       {"join on a wildcard", "Fmt", R"(read on "a.*")", subscribing("a.>", {.group = "a.g"})},
       {"join another's group", "F", R"(read on "a.t")", subscribing("a.t", {.group = "b.g"})},
       {"join on another's topic", "F", R"(read on "b.t")", subscribing("b.t", {.group = "a.g"})},
       {"create a group", "Fmtg", R"(read on "a.t")", create},
       {"delete a group", "FAatxg", R"(admin on "a.t")", deleting("a.g")},
       {"delete another's group", "FAatx", R"(admin on "a.t")", deleting("b.g")},
       {"the totals", "FRAs", kListing, totals},
       {"a topic's figures", "FRWArwamtxgs", kListing, reporting("a.t", "")},
       {"a group's figures", "FRWArwamtxgs", kListing, reporting("a.t", "a.g")},
       {"the figures of another's group", "FRWAatxs", kListing, reporting("a.t", "b.g")}});
}

TEST_P(NativeRights, OfProducersConsumersAndAdministration) {
  for (const char* const group : {"a.g", "b.g"})
    must(rbmq::create_queue_group(address, "a.s", group, {}, root.options));
  const auto produce = [&](const Holder& holder) {
    return rbmq::Producer::connect(address, "a.s", {}, holder.options).and_then([&](auto producer) {
      return producer.send(holder.own("")).and_then([&](auto) { return producer.flush(kTimeout); });
    });
  };
  const auto remove = [&](const Holder& holder) {
    (void)admin.create("a.old");
    return admin_as(holder).remove("a.old");
  };
  const auto retire = [&](const Holder& holder) {
    const Result<void> retired = admin_as(holder).retire(99);
    return !retired && retired.error().code() == Errc::kNotFound ? Result<void>() : retired;
  };
  check_table(
      everyone,
      {{"produce", "FWwmtx", R"(write on "a.s")", produce},
       {"consume", "FRrmtxg", R"(read on "a.s")", consuming("a.s")},
       {"consume the state of groups", "FR", R"(read on "*")", consuming("__queue_groups")},
       {"list", "FRWArwamtxgs", kListing, listing("a.s")},
       {"list an internal topic", "FRWAs", kListing, listing("__queue_groups")},
       {"describe", "FRWArwamtxgs", R"(read on "a.s")",
        [&](auto& holder) { return outcome_of(admin_as(holder).describe("a.s")); }},
       {"a group's lag", "FRWArwamtxgs", kListing, describing("a.g")},
       {"the lag of another's group", "FRWAatxs", kListing, describing("b.g")},
       {"create a topic", "FAat", R"(admin on "a.newn")",
        [&](auto& holder) { return admin_as(holder).create(holder.own("a.new")); }},
       {"delete a topic", "FAat", R"(admin on "a.old")", remove},
       {"retire a broker", "FA", R"(admin on "*")", retire},
       {"replicate", "", "needs the root", [&](auto& holder) { return call_as_replica(holder); }},
       {"ask as a broker", "", "needs the root",
        [&](auto& holder) { return ask_as_broker(holder); }}});
  EXPECT_EQ(contents_of("a.s"), letters_of(everyone, "FWwmtx"));
  // A refusal does not tell whether the topic exists.
  EXPECT_ERROR(consuming("c.absent")(everyone.back()), Errc::kDenied);
  EXPECT_ERROR(admin_as(everyone.back()).describe("c.absent"), Errc::kDenied);
}

TEST_P(NativeRights, OfDurableGroupsAndDeadLetters) {
  const auto make = [&](const std::string& group, const rbmq::QueueGroupOptions& settings) {
    must(rbmq::create_queue_group(address, "a.s", group, settings, root.options));
  };
  const rbmq::QueueGroupOptions lossless{.max_deliveries = 0};
  make("a.g-lossless", lossless);
  make("a.g-usual", {});
  make("a.g-foreign", {.dead_letter_topic = "b.s"});
  make("b.g", lossless);
  must(admin.create("a.dead"));
  const auto erase = [&](const Holder& holder) {
    make("a.g-old", {});
    return outcome_of(rbmq::delete_queue_group(address, "a.s", "a.g-old", true, holder.options));
  };
  const auto erase_at_broker = [&](const Holder& holder) {
    make("a.g-old", {});
    return outcome_of(rbmq::Broker::delete_group(address, "a.s", "a.g-old", true, holder.runtime));
  };
  const char* const lacks = R"(read on "a.s")";
  check_table(
      everyone,
      {{"join", "Fmtg", lacks, joining("a.s", "a.g-lossless")},
       {"join with dead letters", "Fmt", lacks, joining("a.s", "a.g-usual")},
       {"join with dead letters for another", "F", lacks, joining("a.s", "a.g-foreign")},
       {"join another's group", "F", lacks, joining("a.s", "b.g")},
       {"join on another's topic", "F", R"(read on "b.s")", joining("b.s", "a.g")},
       {"subscribe", "Fmtg", lacks, subscribing("a.s", {.group = "a.g-lossless"})},
       {"subscribe with dead letters", "Fmt", lacks, subscribing("a.s", {.group = "a.g-usual"})},
       {"subscribe with dead letters for another", "F", lacks,
        subscribing("a.s", {.group = "a.g-foreign"})},
       {"create", "Fmtg", lacks, creating("a.g1", lossless)},
       {"create with dead letters", "Fmt", lacks, creating("a.g2", {})},
       {"create with a chosen topic for them", "Fmt", lacks,
        creating("a.g3", {.dead_letter_topic = "a.dead"})},
       {"create with a new topic for them", "Ft", lacks,
        creating("a.g4", {.dead_letter_topic = "a.new"})},
       {"create with another's topic for them", "F", lacks,
        creating("a.g5", {.dead_letter_topic = "b.s"})},
       {"delete", "FAatxg", R"(admin on "a.s")", erase},
       {"delete through the broker", "FAatxg", R"(admin on "a.s")", erase_at_broker}});
  const Holder worker = holders("m").front();
  EXPECT_ERROR(joining("a.s", "b.g")(worker), Errc::kDenied, R"(write on "b.g")");
  EXPECT_ERROR(joining("a.s", "a.g-foreign")(worker), Errc::kDenied,
               R"(write on "b.s", the group's dead-letter topic)");
}

}  // namespace
}  // namespace rocket::test
