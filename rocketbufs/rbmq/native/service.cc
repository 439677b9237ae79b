#include "rbmq/native/service.h"

#include <list>

#include "base/scoped.h"
#include "rbmq/native/feeds.h"
#include "rbmq/native/intake.h"

namespace rbmq::internal::native {
namespace {

constexpr Duration kMemoryTurn = std::chrono::milliseconds(20);
/// While others wait for memory, a client that holds some for this long is disconnected.
constexpr Duration kLongestHold = std::chrono::seconds(2);

class NativeService final : public LinkService {
 public:
  NativeService(Worker& worker, replication::Node& node)
      : context_{worker, node,
                 [this] {
                   if (!memory_turn_.running()) memory_turn_.start(kMemoryTurn);
                 }},
        memory_turn_(worker, [this] { share_memory(); }),
        refresh_(worker, [this] { refresh_layouts(); }),
        on_node_(node.changed(), [this] { refresh_.schedule(); }) {}

  void accept(rocketnet::Connection connection) override {
    Session& session = sessions_.emplace_front(*this, std::move(connection));
    session.place = sessions_.begin();
  }

  Result<void> drain() override {
    context_.is_draining = true;
    if (context_.uncommitted_batches == 0) return {};
    return fail(Errc::kWouldBlock, "batches of native producers are not committed yet");
  }

  void add_metrics(rocketnet::Metrics& metrics) const override {
    std::size_t producers = 0;
    std::size_t consumers = 0;
    for (const Session& session : sessions_) {
      producers += session.intake.is_used() ? 1 : 0;
      consumers += session.feeds.is_used() ? 1 : 0;
    }
    const auto gauge = [&](std::string_view name, std::string_view help, std::uint64_t value) {
      metrics.gauge(name, help, static_cast<double>(value));
    };
    const auto counter = [&](std::string_view name, std::string_view help, std::uint64_t value) {
      metrics.counter(name, help, static_cast<double>(value));
    };
    gauge("rbmq_native_producers", "Native producers that have sent a batch here.", producers);
    gauge("rbmq_native_consumers", "Native consumers that have subscribed here.", consumers);
    gauge("rbmq_native_ring_readers", "Subscriptions that read a ring.", context_.ring_readers);
    gauge("rbmq_native_ring_bytes", "Memory of the rings.", context_.rings.used());
    gauge("rbmq_native_unsent_bytes", "Memory of what clients have yet to read.",
          context_.unsent.used());
    counter("rbmq_native_batches_total", "Batches taken from native producers.",
            context_.batches_appended);
    counter("rbmq_native_produced_bytes_total", "Bytes of those.", context_.bytes_appended);
    counter("rbmq_native_refusals_total", "Times that a producer was refused.",
            context_.batches_refused);
    counter("rbmq_native_pushed_bytes_total", "Bytes sent to native consumers.",
            context_.bytes_pushed);
    counter("rbmq_native_ring_copied_bytes_total", "Bytes copied into rings.",
            context_.bytes_to_rings);
    counter("rbmq_native_wakes_total", "Notifications to readers of rings.", context_.wakes);
    counter("rbmq_native_disconnects_total",
            "Clients cut off for breaking the protocol or for not reading.", disconnects_);
  }

 private:
  /// A name that some client has opened.
  struct OpenTopic {
    TopicId id = 0;
    std::shared_ptr<const std::string> layout;
    Signal changed;
  };
  using OpenTopics = std::map<std::string, OpenTopic, std::less<>>;

  struct Session final : MessageLink::Handler {
    Session(NativeService& owner, rocketnet::Connection connection)
        : service(owner), client(owner.context_, std::move(connection), *this) {}

    void on_message(std::uint16_t type, Bytes head, Bytes payload) override {
      const auto fields = rocketnet::internal::take<Head>(head);
      if (fields && !topic && static_cast<Message>(type) == Message::kOpen)
        return service.open(*this, *fields, payload);
      if (!fields || !topic || client.is_flooding() ||
          !serve(static_cast<Message>(type), *fields, payload))
        service.disconnect(*this, protocol_violation());
    }

    [[nodiscard]] bool serve(Message type, const Head& head, Bytes payload) {
      if (type == Message::kProduce) return intake.produce(head, payload);
      return feeds.on_message(type, head, payload);
    }

    /// A client that does not read is owed only the latest.
    void send_layout() {
      is_owed_layout = client.link().unsent_bytes() > 0;
      if (is_owed_layout) return;
      const auto& layout = (*topic)->second.layout;
      client.send(Message::kLayout, {}, rocketnet::bytes_of(*layout), layout);
    }

    void on_room() override {
      client.on_room();
      if (is_owed_layout) send_layout();
      feeds.push();
    }

    void on_closed(const Error& /*why*/) override { service.remove(*this); }

    NativeService& service;
    std::list<Session>::iterator place;
    std::optional<OpenTopics::iterator> topic;
    bool is_owed_layout = false;
    ClientLink client;
    Intake intake{client};
    Feeds feeds{client};
    Observer on_layout{[this] { send_layout(); }};
  };

  /// Each attempt is checked again, so the right that a client names here gains it nothing.
  void open(Session& session, const Head& head, Bytes payload) {
    // No longer name is a topic's, and this is enough to miss them all.
    const std::string name(rocketnet::text_of(payload).substr(0, kKiB));
    const bool writes = head.value == static_cast<std::int64_t>(Right::kWrite);
    const auto allowed =
        session.client.authorizer().check_topic(writes ? Right::kWrite : Right::kRead, name);
    if (!allowed) {
      session.client.link().close(allowed.error());
      return remove(session);
    }
    const auto topic = topics_.try_emplace(name).first;
    refresh(*topic);
    session.topic = topic;
    session.client.open(topic->first, topic->second.id);
    session.on_layout.observe(topic->second.changed);
    session.send_layout();
  }

  void disconnect(Session& session, const Error& why) {
    ++disconnects_;
    session.client.link().close(why);
    remove(session);
  }

  void remove(Session& session) {
    const std::optional<OpenTopics::iterator> topic = session.topic;
    sessions_.erase(session.place);
    if (topic && !(*topic)->second.changed.observed()) topics_.erase(*topic);
  }

  [[nodiscard]] Layout layout_of(std::string_view name) const {
    const replication::Metadata& metadata = context_.node.metadata();
    Layout layout{metadata.cluster_id, context_.node.id()};
    for (const auto& [id, broker] : metadata.brokers)
      layout.brokers.push_back({id, broker.alive, broker.endpoints.address});
    const auto found = metadata.topics.find(name);
    if (found == metadata.topics.end()) return layout;
    const replication::TopicInfo& topic = found->second;
    const auto config = log::parse_topic_config(topic.config).value_or(log::TopicConfig());
    layout.topic = topic.id;
    layout.max_batch_bytes = config.max_batch_bytes;
    layout.needs_keys = config.compacts;
    layout.is_internal = topic.is_internal;
    for (const replication::PartitionInfo& partition : topic.partitions)
      layout.partitions.push_back({partition.leader, partition.epoch});
    return layout;
  }

  void refresh(OpenTopics::value_type& entry) const {
    const Layout layout = layout_of(entry.first);
    std::string encoded = encode_layout(layout);
    OpenTopic& topic = entry.second;
    if (topic.layout && *topic.layout == encoded) return;
    topic.id = layout.topic;
    topic.layout = std::make_shared<const std::string>(std::move(encoded));
    topic.changed.notify();
  }

  void refresh_layouts() {
    for (OpenTopics::value_type& entry : topics_) refresh(entry);
  }

  void share_memory() {
    for (auto next = sessions_.begin(); next != sessions_.end() && context_.unsent.left() == 0;) {
      Session& session = *next++;
      if (!session.client.has_held_memory_for(kLongestHold)) continue;
      disconnect(session, {Errc::kLimit, "the client did not read while others needed its memory"});
    }
    const rocketnet::internal::Scoped giving_turns(context_.is_giving_turns, true);
    context_.memory.notify();
    if (context_.unsent.left() == 0) context_.on_short_of_memory();
  }

  ServiceContext context_;
  std::uint64_t disconnects_ = 0;
  OpenTopics topics_;
  std::list<Session> sessions_;
  rocketnet::Timer memory_turn_;
  Deferred refresh_;
  Observer on_node_;
};

}  // namespace

std::unique_ptr<LinkService> make_service(Worker& worker, replication::Node& node) {
  return std::make_unique<NativeService>(worker, node);
}

}  // namespace rbmq::internal::native
