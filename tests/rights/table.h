#pragma once

// Clients with every kind of rights, and the means to try a table of operations as each of them.

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "rocketbufs/rbmq_consumer.h"
#include "rocketbufs/rbmq_queue.h"
#include "stored/brokers.h"
#include "support/credentials.h"
#include "support/logs.h"
#include "support/results.h"

namespace rocket::test {

using namespace std::chrono_literals;
using rocketnet::Errc;
using rocketnet::fail;
using rocketnet::must;
using rocketnet::Result;

inline constexpr std::string_view kRoot = "the-root-secret-of-these-tests";

inline rbmq::Options options_with(std::string_view secret) {
  rbmq::Options options = stored_options();
  options.network.secret = secret;
  options.worker.wait = rocketnet::WaitPolicy::kSleep;
  return options;
}

struct Holder {
  /// The root.
  Holder() = default;
  Holder(char tag, const std::vector<std::string>& allowed)
      : letter(tag), secret(make_credential(kRoot, std::string("holder-") + tag, allowed)) {}

  /// A name that no other holder uses.
  [[nodiscard]] std::string own(std::string_view start) const {
    return std::string(start) + letter;
  }

  char letter = '0';
  std::string secret{kRoot};
  rbmq::Options options = options_with(secret);
  rbmq::Runtime runtime{options};
};

/// The tables are about the plain topic or the stream "a.t", the stored topic "a.s", and the groups
/// whose names start with "a.g". With `only`, it gives just those letters.
inline std::vector<Holder> holders(std::string_view only = {}) {
  const std::vector<std::pair<char, std::vector<std::string>>> kinds{
      {'F', {"all:*"}},
      {'R', {"read:*"}},
      {'W', {"write:*"}},
      {'A', {"admin:*"}},
      {'r', {"read:a.*"}},
      {'w', {"write:a.*"}},
      {'a', {"admin:a.*"}},
      {'m', {"read,write:a.*"}},
      {'t', {"all:a.*"}},
      {'x', {"all:a.t", "all:a.s"}},
      {'g', {"read:a.t", "read:a.s", "write,admin:a.g*"}},
      // Another tenant, with some patterns that nearly match.
      {'b', {"all:b.*", "all:_*", "all:a", "all:a.", "all:A.*", "all:a.tt*", "all:a.ss*"}},
      {'s', {"read:@stats"}},
      {'n', {}}};
  std::vector<Holder> all;
  if (only.empty()) all.emplace_back();
  for (const auto& [letter, allowed] : kinds) {
    if (only.empty() || only.find(letter) != std::string_view::npos)
      all.emplace_back(letter, allowed);
  }
  return all;
}

/// The rules do not depend on the transport, so only shared memory gets every holder by default.
/// The others get the letters in `few`, unless `$ROCKET_TEST_SEEDS` is set.
inline std::vector<Holder> holders_on(const std::string& scheme, std::string_view few) {
  return holders(scheme == "shm" || std::getenv("ROCKET_TEST_SEEDS") != nullptr ? "" : few);
}

struct Row {
  std::string operation;
  std::string allowed;  ///< The letters of those that may do it, besides the root.
  /// What the refusal says to 'n', who has no rights. Empty if the operation is a listing.
  std::string lacking;
  std::function<Result<void>(const Holder&)> attempt;
};

inline constexpr const char* kListing = "";

/// The outcome of a listing, which hides what a client may not see.
inline Result<void> shown(bool is_shown) {
  if (is_shown) return {};
  return fail(Errc::kDenied, "it is not shown");
}

template <class T>
Result<void> outcome_of(const Result<T>& result) {
  if (result) return {};
  return fail(result.error());
}

inline bool is_among(const Holder& holder, std::string_view letters) {
  return holder.letter == '0' || letters.find(holder.letter) != std::string_view::npos;
}

inline void check_table(const std::vector<Holder>& everyone, const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    for (const Holder& holder : everyone) {
      const Result<void> outcome = row.attempt(holder);
      if (is_among(holder, row.allowed)) {
        EXPECT_OK(outcome) << row.operation << ", as " << holder.letter;
      } else {
        EXPECT_ERROR(outcome, Errc::kDenied, holder.letter == 'n' ? row.lacking : "")
            << row.operation << ", as " << holder.letter;
      }
    }
  }
}

/// What a topic must hold once each of `everyone` has tried to write its letter there.
inline std::string letters_of(const std::vector<Holder>& everyone, std::string_view allowed) {
  std::string letters;
  for (const Holder& holder : everyone) {
    if (is_among(holder, allowed)) letters += holder.letter;
  }
  return letters;
}

/// A broker with all its ports, and the stored topics "a.s" and "b.s".
struct SharedBroker {
  explicit SharedBroker(const std::string& scheme,
                        const rbmq::Options& options = options_with(kRoot))
      : broker(must(rbmq::Broker::start({.addresses = {fresh_address(scheme)},
                                         .resp_address = "127.0.0.1:0",
                                         .data_dir = folder.path(),
                                         .sync_interval = 1h,
                                         .kafka_address = "127.0.0.1:0"},
                                        rbmq::Runtime(options)))) {
    must(admin.create("a.s"));
    must(admin.create("b.s"));
  }

  /// The values of all its records, one after another.
  [[nodiscard]] std::string contents_of(const std::string& topic) {
    const rbmq::Offset end =
        must(rbmq::Consumer::connect(address, topic, {}, root.options)).positions().at(0);
    rbmq::Consumer consumer = must(
        rbmq::Consumer::connect(address, topic, {rbmq::StartPosition::earliest()}, root.options));
    std::string values;
    const auto append = [&](const rbmq::StoredRecord& record) { values += record.text(); };
    EXPECT_TRUE(eventually([&] {
      (void)must(consumer.poll(append, 10ms));
      return consumer.positions().at(0) >= end;
    }));
    return values;
  }

  const LogCapture log;
  const TempDir folder;
  rbmq::Broker broker;
  const std::string address = broker.addresses().front();
  const Holder root = Holder();
  rbmq::TopicAdmin admin = must(rbmq::TopicAdmin::connect(address, root.options));
};

/// Collects what a subscription is sent.
class Witness {
 public:
  Witness(const std::string& address, const Holder& holder, const std::string& pattern)
      : subscriber_(must(rbmq::Subscriber::connect(address, holder.runtime))) {
    must(subscriber_.subscribe(pattern, [this](const rbmq::Message& message) {
      const std::lock_guard lock(mutex_);
      text_ += message.text();
    }));
  }

  [[nodiscard]] std::string text() const { return (std::lock_guard(mutex_), text_); }
  /// Returns all that it has, once that is `bytes` or more.
  [[nodiscard]] std::string await(std::size_t bytes) const {
    EXPECT_TRUE(eventually([&] { return text().size() >= bytes; }));
    return text();
  }
  [[nodiscard]] rbmq::Subscriber& subscriber() { return subscriber_; }

 private:
  mutable std::mutex mutex_;
  std::string text_;
  rbmq::Subscriber subscriber_;
};

}  // namespace rocket::test
