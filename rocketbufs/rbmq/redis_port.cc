#include "rbmq/redis_port.h"

#include <fmt/core.h>

#include "rbmq/common/authorizer.h"
#include "rbmq/redis_appends.h"
#include "resp/glob.h"

namespace rbmq::internal {
namespace {

namespace resp = rocketnet::resp;
using resp::CommandStatus;
using resp::Words;

constexpr std::size_t kMaxChannelBytes = 4096;

/// The commands, in the order of `commands()`.
enum Command : std::size_t {
  kPublish,
  kSubscribe,
  kPsubscribe,
  kUnsubscribe,
  kPunsubscribe,
  kPubsub
};

std::vector<resp::CommandSpec> commands() {
  constexpr unsigned kPubSub = resp::CommandSpec::kPubSub;
  constexpr unsigned kAnyTime = kPubSub | resp::CommandSpec::kWhileSubscribed;
  return {{"publish", 3, kPubSub | resp::CommandSpec::kOverlaps},
          {"subscribe", -2, kAnyTime},
          {"psubscribe", -2, kAnyTime},
          {"unsubscribe", -1, kAnyTime},
          {"punsubscribe", -1, kAnyTime},
          {"pubsub", -2, kPubSub}};
}

/// The handler of one Redis connection's commands.
class RedisClient final : public resp::Handler {
 public:
  RedisClient(RedisChannels& channels, resp::Connection& connection)
      : channels_(channels), self_{connection} {
    ++channels_.counters().clients;
  }
  RedisClient(const RedisClient&) = delete;
  RedisClient& operator=(const RedisClient&) = delete;

  ~RedisClient() override {
    waiter_->cancel();
    leave_all();
    --channels_.counters().clients;
  }

  CommandStatus on_command(std::size_t command, Words words) override {
    if (command == kPublish) return publish(words[1], words[2]);
    if (command == kSubscribe || command == kPsubscribe)
      return subscribe(words.subspan(1), command == kPsubscribe);
    if (command == kPubsub) {
      pubsub(words);
    } else {
      unsubscribe(words.subspan(1), command == kPunsubscribe);
    }
    return CommandStatus::kDone;
  }

  void on_drained() override {
    self_.stalled_for.reset();
    self_.blocked_publishers.start_round();
  }
  void on_close() override { leave_all(); }
  void on_reset() override {
    leave_all();
    self_.connection.set_subscriptions(0, 0);
  }

 private:
  /// A subscription that waits until the stored topics that it matches are being read.
  struct Preparation {
    Bridge::Watch watch;
    Result<void> outcome;  ///< It is written once, before `is_over`.
    std::atomic<bool> is_over = false;
  };

  resp::Writer reply() { return self_.connection.reply(); }

  [[nodiscard]] Authorizer authorizer() const {
    return {self_.connection.rights(), self_.connection.peer()};
  }

  /// Answers a refusal, and then returns false.
  bool is_allowed(const Result<void>& checked) {
    if (!checked) reply().error(fmt::format("NOPERM {}", checked.error().message()));
    return checked.has_value();
  }

  bool check_name(std::string_view name) {
    if (name.size() > kMaxChannelBytes)
      reply().error("ERR a channel or pattern is limited to 4096 bytes; use a shorter name");
    return name.size() <= kMaxChannelBytes;
  }

  CommandStatus publish(std::string_view channel, std::string_view message) {
    const bool is_valid =
        channel.size() <= kMaxChannelBytes && authorizer().allows_topic(Right::kWrite, channel);
    if (is_valid) channels_.find(targets_, channel);
    if (is_valid && targets_.route.stored != 0) [[unlikely]] {
      return append(channel, message);
    }
    if (appends_ && !appends_->end_turn()) [[unlikely]] {
      return CommandStatus::kRetry;  // Its reply must follow theirs.
    }
    if (!is_valid) [[unlikely]] {
      if (check_name(channel)) is_allowed(authorizer().check_topic(Right::kWrite, channel));
      return CommandStatus::kDone;
    }
    const auto count = channels_.publish(targets_, channel, message, waiter_);
    if (count) {
      reply().integer(static_cast<std::int64_t>(*count));
    } else if (count.error().code() == Errc::kWouldBlock) {
      return CommandStatus::kRetry;
    } else {
      reply().error(fmt::format("ERR {}", count.error().message()));
    }
    return CommandStatus::kDone;
  }

  CommandStatus append(std::string_view channel, std::string_view message) {
    if (!appends_) appends_ = std::make_unique<RedisAppends>(channels_, self_.connection);
    const std::size_t receivers = RedisChannels::receivers(targets_);
    targets_.route.drop_unless_kept();
    return appends_->append(targets_.route.stored, channel, message, receivers);
  }

  void confirm(std::string_view kind, std::optional<std::string_view> name) {
    self_.connection.set_subscriptions(self_.names[0].size(), self_.names[1].size());
    resp::Writer writer = reply();
    writer.push(3).bulk(kind);
    name ? writer.bulk(*name) : writer.null();
    writer.integer(static_cast<std::int64_t>(self_.subscriptions()));
  }

  /// After kRetry it goes on with the name that had to wait.
  CommandStatus subscribe(Words names, bool is_pattern) {
    const auto may_read = [&](std::string_view name) {
      return is_allowed(is_pattern ? authorizer().check_glob(name)
                                   : authorizer().check_topic(Right::kRead, name));
    };
    // As in Redis, one name that is refused refuses the whole command.
    if (names_done_ == 0 && !std::ranges::all_of(names, may_read)) return CommandStatus::kDone;
    for (; names_done_ < names.size(); ++names_done_) {
      const std::string_view name = names[names_done_];
      if (!check_name(name)) continue;
      const auto done = prepare(name, is_pattern).and_then([&](Bridge::Watch watch) {
        return channels_.subscribe(self_, name, is_pattern, std::move(watch));
      });
      if (done) {
        confirm(is_pattern ? "psubscribe" : "subscribe", name);
      } else if (preparation_) {
        return CommandStatus::kRetry;
      } else {
        reply().error(fmt::format("ERR {}", done.error().message()));
      }
    }
    names_done_ = 0;
    return CommandStatus::kDone;
  }

  /// Fails, and leaves a `preparation_`, until the watch is ready.
  Result<Bridge::Watch> prepare(std::string_view name, bool is_pattern) {
    Bridge* const bridge = channels_.bridge();
    if (bridge == nullptr) return nullptr;
    if (!preparation_) {
      auto watch = bridge->watch(
          {is_pattern ? Interest::Kind::kGlob : Interest::Kind::kName, std::string(name)});
      if (!watch) return watch;
      preparation_ = std::make_shared<Preparation>();
      preparation_->watch = *watch;
      bridge->when_ready(*watch,
                         [mine = preparation_, waiter = waiter_](const Result<void>& ready) {
                           mine->outcome = ready;
                           mine->is_over = true;
                           waiter->wake();
                         });
    }
    if (!preparation_->is_over) return fail(Errc::kWouldBlock, "a stored topic is being opened");
    const auto over = std::exchange(preparation_, nullptr);
    return over->outcome.map([&] { return over->watch; });
  }

  void unsubscribe(Words names, bool is_pattern) {
    const std::string_view kind = is_pattern ? "punsubscribe" : "unsubscribe";
    const auto leave = [&](std::string_view name) {
      channels_.unsubscribe(self_, name, is_pattern);
      confirm(kind, name);
    };
    if (!names.empty()) return (void)std::ranges::for_each(names, leave);
    const auto& own = self_.names.at(is_pattern);
    if (own.empty()) confirm(kind, std::nullopt);
    while (!own.empty()) leave(std::string(own.begin()->first));
  }

  void leave_all() {
    for (const bool is_pattern : {false, true}) {
      const auto& own = self_.names.at(is_pattern);
      while (!own.empty())
        channels_.unsubscribe(self_, std::string(own.begin()->first), is_pattern);
    }
  }

  [[nodiscard]] std::set<std::string> names_in_sight(bool of_patterns) const {
    std::set<std::string> names = channels_.names_in_use(of_patterns);
    if (authorizer().rights().allows_statistics()) return names;
    std::erase_if(names, [&](const std::string& name) { return !authorizer().sees_topic(name); });
    return names;
  }

  bool may_count(Words names) {
    return authorizer().rights().allows_statistics() ||
           std::ranges::all_of(names, [&](std::string_view name) {
             return is_allowed(authorizer().check_sees_topic(name));
           });
  }

  void pubsub(Words words) {
    const auto is = [&](std::string_view name) { return resp::is_word(words[1], name); };
    const Words rest = words.subspan(2);
    // There are no sharded channels, so those subcommands find none.
    resp::Writer writer = reply();
    if ((is("channels") || is("shardchannels")) && rest.size() <= 1) {
      if (!rest.empty() && !check_name(rest[0])) return;
      auto found = is("channels") ? names_in_sight(false) : std::set<std::string>();
      std::erase_if(found, [&](const auto& name) {
        return !rest.empty() && !resp::glob_matches(rest[0], name);
      });
      writer.array(found.size());
      for (const std::string& name : found) writer.bulk(name);
    } else if (is("numsub") || is("shardnumsub")) {
      if (!may_count(rest)) return;
      writer.array(2 * rest.size());
      for (const std::string_view name : rest) {
        writer.bulk(name).integer(
            is("numsub") ? static_cast<std::int64_t>(channels_.subscribers_of(name)) : 0);
      }
    } else if (is("numpat") && rest.empty()) {
      writer.integer(std::ssize(names_in_sight(true)));
    } else if (is("help") && rest.empty()) {
      writer.array(3)
          .status("CHANNELS [<pattern>]: the channels that have a subscriber, Redis or native.")
          .status("NUMSUB [<channel> ...]: how many subscribers each has, not counting patterns.")
          .status("NUMPAT: how many different patterns are subscribed to.");
    } else {
      writer.error(fmt::format(
          "ERR unknown subcommand or wrong number of arguments for '{}'. Try PUBSUB HELP.",
          words[1].substr(0, resp::kQuotedBytes)));
    }
  }

  RedisChannels& channels_;
  RedisSubscriber self_;
  RedisChannels::PublishTargets targets_;
  std::unique_ptr<RedisAppends> appends_;
  std::shared_ptr<Preparation> preparation_;
  std::size_t names_done_ = 0;
  /// The connection, which a queued task holds weakly, since it may outlive the client.
  const std::shared_ptr<resp::Connection*> connection_token_ =
      std::make_shared<resp::Connection*>(&self_.connection);
  const std::shared_ptr<Waiter> waiter_ = std::make_shared<Waiter>([this] {
    channels_.tasks().add([weak = std::weak_ptr(connection_token_)] {
      if (const auto connection = weak.lock()) (*connection)->resume();
    });
  });
};

}  // namespace

RedisPort::RedisPort(const BrokerOptions& broker, const Options& options, Router& router,
                     Bridge* bridge, RedisCounters& counters, std::function<void()> on_subscribed)
    : workers_("the Redis port", "rbmq-redis", options.worker),
      channels_(broker,
                options.network.max_buffered_bytes.value_or(rocketnet::kDefaultMaxBufferedBytes),
                router, bridge, tasks_, counters, std::move(on_subscribed)) {}

Result<std::unique_ptr<RedisPort>> RedisPort::open(const BrokerOptions& broker,
                                                   const Options& options, Router& router,
                                                   Bridge* bridge, RedisCounters& counters,
                                                   std::function<void()> on_subscribed) {
  std::unique_ptr<RedisPort> port(
      new RedisPort(broker, options, router, bridge, counters, std::move(on_subscribed)));
  RedisChannels& channels = port->channels_;
  resp::Service service{.name = "rbmq",
                        .commands = commands(),
                        .make_handler =
                            [&channels](auto& connection) {
                              return std::make_unique<RedisClient>(channels, connection);
                            },
                        .info = [&channels]() -> std::vector<resp::InfoSection> {
                          return {{"Stats",
                                   {{"pubsub_channels", std::to_string(channels.count(false))},
                                    {"pubsub_patterns", std::to_string(channels.count(true))}}}};
                        }};
  resp::ServerOptions settings;
  settings.network = options.network;
  settings.max_connections = options.max_connections;
  settings.limits = {.word_bytes = kMaxMessageBytes,
                     .command_bytes = kMaxMessageBytes + rocketbufs::kMiB};
  settings.flushed_by_owner = true;
  settings.enforces_rights = true;
  auto server = resp::Server::listen(port->workers_.worker(), broker.resp_address,
                                     std::move(service), settings);
  if (!server) return fail(server.error());
  port->server_ = std::move(*server);
  RedisPort* const self = port.get();
  return self->workers_
      .start([self](unsigned, Duration timeout) { self->poll(timeout); },
             [self](unsigned) { self->server_.reset(); })
      .map([&] { return std::move(port); });
}

void RedisPort::poll(Duration timeout) {
  workers_.worker().poll(timeout);
  tasks_.run();
  server_->flush();
}

void RedisPort::drain() {
  tasks_.add([this] { server_->drain(); });
}

}  // namespace rbmq::internal
