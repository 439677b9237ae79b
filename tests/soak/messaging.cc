// RBMQ's parts of the soak. Publishers number their messages, and note in a ledger those that the
// broker has confirmed. A subscriber must get each of those, or be told of a gap that covers it.

#include <fmt/core.h>
#include <unistd.h>

#include <mutex>
#include <thread>

#include "rocketbufs/rbmq.h"
#include "soak/client.h"
#include "soak/stage.h"

namespace rocket::soak {
namespace messaging {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kPublishers = 4;
constexpr unsigned kInboxes = 6;
constexpr std::size_t kMaxMessage = 100'000;
constexpr std::size_t kWindow = 8192;
constexpr Duration kLostAfter = 30s;

/// Holds a value for each of the latest messages.
struct Window {
  std::array<Count, kWindow> slots;
  Count& operator[](std::uint64_t message) { return slots.at(message % kWindow); }
};

/// Messages are numbered from 1, through all the publisher's lives.
struct Outbox {
  Count begun;
  Count settled;     ///< Up to here, a message that is not yet confirmed never will be.
  Window confirmed;  ///< Its number, if it is.
  Window life;       ///< The process that sent it.
};

/// What a subscriber, or a whole group, has had from one publisher.
struct Track {
  Window received;  ///< Its number, if it was.
  Count excused;    ///< Those up to here came before the subscription, or before a reported gap.
  Count audited;
};

struct Ledger {
  std::array<Outbox, kPublishers> outboxes;
  std::array<std::array<Track, kPublishers>, kInboxes> inboxes;
  Count deliveries;
  Count redeliveries;
  Count gaps;
};

std::string topic_of(unsigned publisher) { return fmt::format("soak.{}", publisher); }

rbmq::Runtime make_runtime() { return rbmq::Runtime({.network = client_network()}); }

/// `send` publishes some messages, and returns whether the broker has confirmed them all.
[[noreturn]] void publish_for_ever(
    const Arguments& arguments,
    const std::function<bool(const std::string&, const Arguments&)>& send) {
  const unsigned number = std::stoi(arguments.at(1));
  Outbox& outbox = open_ledger<Ledger>(arguments.at(0)).outboxes.at(number);
  for (announce_ready();; pace(250ms)) {
    const std::uint64_t first = outbox.begun + 1;
    const std::uint64_t last = first + 3;
    Arguments messages;
    for (std::uint64_t message = first; message <= last; ++message) {
      outbox.life[message] = ::getpid();
      if (message % 97 != 0 || !injects("loss"))
        messages.push_back(content(number, message, kMaxMessage));
    }
    outbox.begun = last;
    if (send(topic_of(number), messages)) {
      for (std::uint64_t message = first; message <= last; ++message)
        outbox.confirmed[message] = message;
    }
    outbox.settled = last;
  }
}

// Each role takes LEDGER NUMBER ADDRESS.

ROCKET_ROLE(publisher) {
  auto publisher =
      persist([&] { return rbmq::Publisher::connect(arguments.at(2), make_runtime()); });
  publish_for_ever(arguments, [&](const std::string& topic, const Arguments& messages) {
    if (const auto error = publisher.error())
      broken("the publisher gave up: " + std::string(error->message()));
    const auto publish = [&](const std::string& message) {
      return publisher.publish(topic, message).has_value();
    };
    const bool queued = std::ranges::all_of(messages, publish);
    return publisher.flush(test::kTimeout) && queued;
  });
}

ROCKET_ROLE(redis_publisher) {
  RedisLink link(arguments.at(2));
  publish_for_ever(arguments, [&](const std::string& topic, const Arguments& messages) {
    return std::ranges::all_of(messages, [&](const std::string& message) {
      return link.call({"PUBLISH", topic, message}).starts_with(':');
    });
  });
}

/// Any thread may use it.
class Inbox {
 public:
  /// A group's members share their tracks, and get messages in any order.
  Inbox(const Arguments& arguments, bool is_group)
      : ledger_(open_ledger<Ledger>(arguments.at(0))),
        tracks_(ledger_.inboxes.at(std::stoul(arguments.at(1)))),
        is_group_(is_group) {}

  /// The subscription is in force, and owes nothing that was begun until now.
  void excuse_the_past() {
    for (unsigned publisher = 0; publisher < kPublishers; ++publisher) {
      tracks_.at(publisher).excused = ledger_.outboxes.at(publisher).begun.load();
    }
  }

  /// It lasts until the next message.
  void note_gap() {
    ++ledger_.gaps;
    in_gap_ = true;
  }

  void receive(std::string_view topic, std::string_view bytes, bool redelivered) {
    const std::lock_guard lock(mutex_);
    if (in_gap_.exchange(false)) excuse_the_past();
    const unsigned publisher = topic.back() - '0';
    const std::uint64_t message = check_content(bytes, publisher, kMaxMessage);
    const bool again = tracks_.at(publisher).received[message].exchange(message) == message;
    if (again && !redelivered) broken(fmt::format("message {} of {} came twice", message, topic));
    Window& life = ledger_.outboxes.at(publisher).life;
    const std::uint64_t previous = std::exchange(latest_.at(publisher), message);
    if (!is_group_ && message < previous && life[message] == life[previous]) {
      broken(fmt::format("message {} of {} came after {}", message, topic, previous));
    }
    ++(redelivered ? ledger_.redeliveries : ledger_.deliveries);
  }

  /// One process calls this for each inbox.
  void audit() {
    const std::lock_guard lock(mutex_);
    for (unsigned publisher = 0; publisher < kPublishers; ++publisher) audit(publisher);
  }

 private:
  void audit(unsigned publisher) {
    Outbox& outbox = ledger_.outboxes.at(publisher);
    Track& track = tracks_.at(publisher);
    std::uint64_t next = track.audited + 1;
    const auto is_owed = [&] {
      return next > track.excused && outbox.confirmed[next] == next && track.received[next] != next;
    };
    const std::uint64_t settled = outbox.settled;
    while (next <= settled && !is_owed()) ++next;
    if (track.audited.exchange(next - 1) != next - 1 || next > settled) {
      moved_at_.at(publisher) = Clock::now();
    }
    const std::uint64_t latest = latest_.at(publisher);
    const bool overtaken = !is_group_ && latest > next && outbox.life[latest] == outbox.life[next];
    if (next <= settled && (overtaken || Clock::now() - moved_at_.at(publisher) > kLostAfter)) {
      broken(
          fmt::format("message {} of {} was confirmed, but neither came nor was reported missing",
                      next, topic_of(publisher)));
    }
  }

  Ledger& ledger_;
  std::array<Track, kPublishers>& tracks_;
  const bool is_group_;
  std::atomic<bool> in_gap_ = false;
  std::mutex mutex_;
  std::array<std::uint64_t, kPublishers> latest_{};
  std::vector<Clock::time_point> moved_at_{kPublishers, Clock::now()};
};

/// Also takes one of "plain", "wildcard", "founder" (of a group) and "member".
ROCKET_ROLE(subscriber) {
  const std::string& kind = arguments.at(3);
  const bool is_group = kind == "founder" || kind == "member";
  Inbox inbox(arguments, is_group);
  auto subscriber =
      persist([&] { return rbmq::Subscriber::connect(arguments.at(2), make_runtime()); });
  subscriber.set_gap_cb([&](const rbmq::Gap&) { inbox.note_gap(); });
  const auto receive = [&](const rbmq::Message& message) {
    // A member is slow to acknowledge, so that it is sometimes killed with messages in hand.
    if (kind == "member") std::this_thread::sleep_for(10ms);
    inbox.receive(message.topic, message.text(), message.redelivered);
  };
  Arguments patterns{is_group ? "soak.>" : "soak.*"};
  if (kind == "plain") patterns = {topic_of(0), topic_of(1), topic_of(2), topic_of(3)};
  for (const std::string& pattern : patterns) {
    persist([&] {
      return subscriber.subscribe(pattern, receive, {.group = is_group ? "workers" : ""});
    });
  }
  if (kind != "member") inbox.excuse_the_past();
  for (announce_ready();; pace(200ms)) {
    if (const auto error = subscriber.error())
      broken("the subscriber gave up: " + std::string(error->message()));
    if (kind != "member") inbox.audit();
  }
}

/// To a Redis client, a connection that ends is the report of a gap.
ROCKET_ROLE(redis_subscriber) {
  constexpr std::string_view kHead = "*4\r\n$8\r\npmessage\r\n$6\r\nsoak.*\r\n$6\r\n";
  const std::size_t topic_bytes = topic_of(0).size();
  Inbox inbox(arguments, false);
  for (RedisLink link(arguments.at(2));; pace(100ms)) {
    if (link.call({"PSUBSCRIBE", "soak.*"}).empty()) continue;
    inbox.excuse_the_past();
    announce_ready();
    for (std::string push; !(push = link.read()).empty(); inbox.audit()) {
      if (!push.starts_with(kHead)) broken("a push is malformed: " + push.substr(0, 80));
      inbox.receive(push.substr(kHead.size(), topic_bytes),
                    bulk_after(push, kHead.size() + topic_bytes + 2), false);
    }
  }
}

void await_deliveries(Stage& stage, Ledger& ledger) {
  std::array<std::uint64_t, kPublishers> goals{};
  for (unsigned publisher = 0; publisher < kPublishers; ++publisher) {
    Outbox& outbox = ledger.outboxes.at(publisher);
    std::uint64_t& goal = goals.at(publisher);
    stage.await(topic_of(publisher) + " to reach every subscriber again",
                [&, after = outbox.begun.load()] {
                  for (goal = outbox.settled; goal > after; --goal) {
                    const auto has_it = [&](auto& inbox) {
                      return inbox.at(publisher).received[goal] == goal;
                    };
                    if (std::ranges::all_of(ledger.inboxes, has_it)) return true;
                  }
                  return false;
                });
  }
  for (unsigned publisher = 0; publisher < kPublishers; ++publisher) {
    stage.await("the rest of " + topic_of(publisher), [&] {
      return std::ranges::all_of(ledger.inboxes, [&](auto& inbox) {
        return inbox.at(publisher).audited >= goals.at(publisher);
      });
    });
  }
}

}  // namespace
}  // namespace messaging

void soak_rbmq(Stage& stage, Fate broker) {
  const std::string shm = new_address("shm");
  const std::string tcp = new_address("tcp");
  const std::string tls = new_address("tls");
  const std::string redis = new_address("");
  stage.add_server("broker",
                   suite_command("rbmq", {"broker", "--listen", shm, "--listen", tcp, "--listen",
                                          tls, "--resp", redis, "--threads", "2"}),
                   broker);
  const auto add = [&](const std::string& name, Fate fate, const std::string& role,
                       Arguments words) {
    words.insert(words.begin(), stage.path("ledger"));
    stage.add_client(name, test::role(role, words), fate);
  };
  // Where the broker is killed, more clients are spared, since only those have to reconnect.
  const Fate other = broker == Fate::kSpared ? Fate::kKilled : Fate::kSpared;
  add("lasting subscriber", Fate::kSpared, "subscriber", {"0", shm, "plain"});
  add("tls subscriber", other, "subscriber", {"1", tls, "plain"});
  add("lasting wildcard", Fate::kSpared, "subscriber", {"2", tcp, "wildcard"});
  add("shm wildcard", Fate::kKilled, "subscriber", {"3", shm, "wildcard"});
  add("lasting member", Fate::kSpared, "subscriber", {"4", tls, "founder"});
  add("shm member", Fate::kKilled, "subscriber", {"4", shm, "member"});
  add("tcp member", other, "subscriber", {"4", tcp, "member"});
  add("Redis subscriber", other, "redis_subscriber", {"5", redis});
  add("lasting publisher", Fate::kSpared, "publisher", {"0", tcp});
  add("shm publisher", other, "publisher", {"1", shm});
  add("tls publisher", Fate::kKilled, "publisher", {"2", tls});
  add("Redis publisher", other, "redis_publisher", {"3", redis});
  stage.play();

  auto& ledger = open_ledger<messaging::Ledger>(stage.path("ledger"));
  messaging::await_deliveries(stage, ledger);
  stage.note(fmt::format("{} deliveries and {} redeliveries checked; {} gaps reported",
                         ledger.deliveries.load(), ledger.redeliveries.load(), ledger.gaps.load()));
  if (broker == Fate::kSpared) {
    EXPECT_EQ(ledger.gaps, 0) << "nothing excuses a gap while the broker lives";
  }
}

}  // namespace rocket::soak
