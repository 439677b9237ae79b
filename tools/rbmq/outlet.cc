#include "rbmq/outlet.h"

#include <fmt/core.h>

#include <atomic>

#include "rocketbufs/rbmq_producer.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::fail;

class PublisherOutlet final : public Outlet {
 public:
  PublisherOutlet(const PubArguments& args, Runtime runtime, Publisher publisher,
                  Publisher::Topic topic)
      : args_(args), runtime_(std::move(runtime)), publisher_(std::move(publisher)), topic_(topic) {
    publisher_.set_unconfirmed_cb([this](std::string_view, std::uint64_t count) {
      has_gap_ = true;
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     fmt::format("messages that may not have been passed on: {}", count));
    });
  }

  Result<void> send(std::string_view message, Duration timeout) override {
    auto room = publisher_.borrow(topic_, message.size(), false);
    const auto has_result = [&] {
      if (!room) room = publisher_.borrow(topic_, message.size(), false);
      return room || room.error().code() != Errc::kWouldBlock;
    };
    if (!room) {
      if (auto waited = runtime_.wait_until(has_result, timeout); !waited) return waited;
      if (!room) return fail(room.error());
    }
    message.copy(reinterpret_cast<char*>(room->data()), message.size());
    return publisher_.commit(*room, message.size());
  }

  Result<void> flush(Duration timeout) override { return publisher_.flush(timeout); }
  std::optional<Error> error() const override { return publisher_.error(); }

  /// The broker's last confirmation follows its refusal, so it takes a round trip. A second shows
  /// that the count was not lost with a connection meanwhile.
  std::optional<std::uint64_t> count_confirmed(std::uint64_t sent, bool is_flushed) override {
    const auto round_trip = [this] {
      return publisher_.wait_for_subscribers(args_.topic, 0, std::chrono::seconds(1));
    };
    std::uint64_t unconfirmed = 0;
    if (!is_flushed) {
      if (!round_trip()) return std::nullopt;
      unconfirmed = publisher_.unconfirmed(topic_);
      if (!round_trip()) return std::nullopt;
    }
    if (has_gap_) return std::nullopt;
    return sent - std::min(sent, unconfirmed);
  }

  std::string_view why_held_back() const override {
    return "held back: a subscriber, or the broker, is stopped or slow";
  }

 private:
  const PubArguments& args_;
  std::atomic<bool> has_gap_ = false;
  const Runtime runtime_;
  Publisher publisher_;
  const Publisher::Topic topic_;
};

class ProducerOutlet final : public Outlet {
 public:
  explicit ProducerOutlet(const PubArguments& args)
      : args_(args),
        producer_(rocketnet::must(Producer::connect(args.address, args.topic,
                                                    {.compression = args.compression,
                                                     .keeps_order = true,
                                                     .give_up_after = give_up_after(args)},
                                                    args.options))) {
    for (const auto& [name, value] : args.headers)
      headers_.push_back({name, rocketnet::bytes_of(value)});
  }

  Result<void> send(std::string_view message, Duration timeout) override {
    Record record{.headers = headers_};
    if (args_.key) record.key = rocketnet::bytes_of(*args_.key);
    if (args_.key_separator) {
      const std::size_t end = message.find(*args_.key_separator);
      if (end == std::string_view::npos) {
        return fail(Errc::kInvalidArgument,
                    fmt::format("line {} has no {} after its key", sent_ + 1,
                                rocketnet::quote(*args_.key_separator)));
      }
      record.key = rocketnet::bytes_of(message.substr(0, end));
      message.remove_prefix(end + args_.key_separator->size());
    }
    if (!message.empty() || !args_.deletes_empty) record.value = rocketnet::bytes_of(message);
    const auto number = producer_.try_send(record);
    if (number) {
      sent_ = *number;
      return {};
    }
    if (number.error().code() != Errc::kWouldBlock) return fail(explain(number.error()));
    return producer_.poll(timeout).and_then(
        []() -> Result<void> { return fail(Errc::kTimeout, "the producer's buffer is full"); });
  }

  Result<void> flush(Duration timeout) override { return producer_.flush(timeout); }
  std::optional<Error> error() const override { return producer_.error(); }

  std::optional<std::uint64_t> count_confirmed(std::uint64_t /*sent*/,
                                               bool /*is_flushed*/) override {
    return producer_.committed();
  }

  std::string_view why_held_back() const override {
    return "held back: a partition has no leader in reach, or its disk is slow or full";
  }

 private:
  [[nodiscard]] Error explain(const Error& error) const {
    if (producer_.error()) return error;
    const bool lacks_key =
        error.code() == Errc::kInvalidArgument && !args_.key && !args_.key_separator;
    return {error.code(),
            fmt::format("{} {}: {}{}", args_.chunk_bytes ? "chunk" : "line", sent_ + 1,
                        error.message(), lacks_key ? "; give --key or --key-separator" : "")};
  }

  const PubArguments& args_;
  Producer producer_;
  std::vector<Header> headers_;
  std::uint64_t sent_ = 0;
};

}  // namespace

std::unique_ptr<Outlet> open_publisher_outlet(const PubArguments& args, const Runtime& runtime,
                                              Publisher publisher, Publisher::Topic topic) {
  return std::make_unique<PublisherOutlet>(args, runtime, std::move(publisher), topic);
}

std::unique_ptr<Outlet> open_producer_outlet(const PubArguments& args) {
  return std::make_unique<ProducerOutlet>(args);
}

}  // namespace rbmq::tool
