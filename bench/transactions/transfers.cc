// Transfers between two accounts, from one thread that has several under way. Each reads both
// balances, and writes both if neither has changed. The sum is checked at the end.

#include <hiredis/hiredis.h>

#include <array>
#include <deque>
#include <memory>
#include <random>

#include "common/measure.h"
#include "common/secret.h"
#include "nessie/client.h"

namespace rocket::bench {
namespace {

using nessie::Operation;
using rocketnet::Errc;
using rocketnet::must;
using rocketnet::Result;

constexpr std::int64_t kOpeningBalance = 1000;

struct TransferPlan {
  std::string address;
  std::size_t accounts = 100'000;
  std::size_t lanes = 32;
  Timing timing;
  nessie::ClientOptions client;
};

std::string account(std::uint64_t number) { return "account:" + std::to_string(number); }

/// Chooses the accounts, and counts the transfers.
class Ledger {
 public:
  explicit Ledger(const TransferPlan& plan) : accounts_(plan.accounts), pacer_(plan.timing) {}

  std::array<std::string, 2> choose() {
    const std::uint64_t from = random_() % accounts_;
    return {account(from), account((from + 1 + random_() % (accounts_ - 1)) % accounts_)};
  }
  void count(bool committed) {
    if (over_) return;
    ++(committed ? commits_ : conflicts_);
    over_ = committed && pacer_.step() == Phase::kOver;
  }
  [[nodiscard]] bool over() const { return over_; }

  [[nodiscard]] Figures figures(std::int64_t sum) const {
    if (sum != static_cast<std::int64_t>(accounts_) * kOpeningBalance) give_up("the sum is wrong");
    return {{"transfers_per_s", pacer_.rate()},
            {"conflicts_each", static_cast<double>(conflicts_) / static_cast<double>(commits_)}};
  }

 private:
  const std::uint64_t accounts_;
  Pacer pacer_;
  std::mt19937_64 random_{std::random_device()()};
  std::uint64_t commits_ = 0;
  std::uint64_t conflicts_ = 0;
  bool over_ = false;
};

class NessieLane {
 public:
  NessieLane(nessie::Session& session, Ledger& ledger)
      : session_(session), ledger_(ledger), transaction_(session.begin()) {}

  void read() {
    keys_ = ledger_.choose();
    gets_ = {Operation::get(keys_[0], values_[0]), Operation::get(keys_[1], values_[1])};
    must(session_.start(transaction_, gets_, [this] { write(); }));
  }

 private:
  void write() {
    for (const Operation& get : gets_) must(get.result);
    transaction_.put(keys_[0], std::to_string(std::stoll(values_[0]) - 1));
    transaction_.put(keys_[1], std::to_string(std::stoll(values_[1]) + 1));
    must(session_.commit(transaction_, [this](const Result<void>& committed) {
      if (!committed && committed.error().code() != Errc::kAborted) must(committed);
      ledger_.count(committed.has_value());
      if (!ledger_.over()) read();
    }));
  }

  nessie::Session& session_;
  Ledger& ledger_;
  nessie::Transaction transaction_;
  std::array<std::string, 2> keys_;
  std::array<std::string, 2> values_;
  std::array<Operation, 2> gets_;
};

Figures measure_nessie(const TransferPlan& plan) {
  nessie::Client client = must(nessie::Client::connect(plan.address, plan.client));
  std::vector<std::string> keys;
  for (std::size_t number = 0; number < plan.accounts; ++number) keys.push_back(account(number));
  const std::string opening = std::to_string(kOpeningBalance);
  std::vector<Operation> all;
  for (const std::string& key : keys) all.push_back(Operation::put(key, opening));
  client.run(all);
  for (const Operation& put : all) must(put.result);

  Ledger ledger(plan);
  rocketnet::Worker worker(plan.client.worker);
  std::deque<NessieLane> lanes;
  nessie::Session session = client.session(worker);
  while (lanes.size() < plan.lanes) lanes.emplace_back(session, ledger).read();
  while (session.open() > 0) session.poll(kTimeout);

  std::vector<std::string> values(keys.size());
  for (std::size_t at = 0; at < keys.size(); ++at) all[at] = Operation::get(keys[at], values[at]);
  client.run(all);
  std::int64_t sum = 0;
  for (const Operation& get : all) sum += (must(get.result), std::stoll(*get.text));
  return ledger.figures(sum);
}

/// A watch belongs to a connection, so each lane has one. A transfer's MULTI to EXEC travels with
/// the WATCH and MGET of the next, which makes one round trip for each.
class RedisLane {
 public:
  explicit RedisLane(const std::string& place)
      : socket_(redisConnect(place.substr(0, place.rfind(':')).c_str(),
                             std::stoi(place.substr(place.rfind(':') + 1))),
                redisFree) {
    if (!socket_ || socket_->err != 0) give_up("cannot connect to " + place);
    if (const std::string password = run_password(); !password.empty()) {
      append({"AUTH", password});
      next_reply();
    }
  }

  void append(std::initializer_list<std::string_view> words) {
    std::array<const char*, 5> starts{};
    std::array<std::size_t, 5> lengths{};
    std::size_t count = 0;
    for (const std::string_view word : words) {
      starts.at(count) = word.data();
      lengths.at(count++) = word.size();
    }
    redisAppendCommandArgv(socket_.get(), static_cast<int>(count), starts.data(), lengths.data());
  }

  /// It lasts until the next call.
  const redisReply& next_reply() {
    void* answer = nullptr;
    if (redisGetReply(socket_.get(), &answer) != REDIS_OK) give_up(socket_->errstr);
    reply_.reset(static_cast<redisReply*>(answer));
    if (reply_->type == REDIS_REPLY_ERROR) give_up(reply_->str);
    return *reply_;
  }

  void send_read(Ledger& ledger) {
    keys_ = ledger.choose();
    append({"WATCH", keys_[0], keys_[1]});
    append({"MGET", keys_[0], keys_[1]});
    for (int done = 0; done == 0;) {
      if (redisBufferWrite(socket_.get(), &done) != REDIS_OK) give_up(socket_->errstr);
    }
  }

  void advance(Ledger& ledger) {
    if (std::exchange(has_written_, true)) {
      next_reply();  // MULTI
      next_reply();  // MSET
      ledger.count(next_reply().type == REDIS_REPLY_ARRAY);
    }
    next_reply();  // WATCH
    const redisReply& balances = next_reply();
    append({"MULTI"});
    append({"MSET", keys_[0], std::to_string(std::stoll(balances.element[0]->str) - 1), keys_[1],
            std::to_string(std::stoll(balances.element[1]->str) + 1)});
    append({"EXEC"});
    send_read(ledger);
  }

 private:
  std::unique_ptr<redisContext, void (*)(redisContext*)> socket_;
  std::unique_ptr<redisReply, void (*)(void*)> reply_{nullptr, freeReplyObject};
  std::array<std::string, 2> keys_;
  bool has_written_ = false;
};

Figures measure_redis(const TransferPlan& plan, const std::string& place) {
  RedisLane clerk(place);
  const std::string opening = std::to_string(kOpeningBalance);
  for (std::size_t at = 0; at < plan.accounts; ++at) clerk.append({"SET", account(at), opening});
  for (std::size_t at = 0; at < plan.accounts; ++at) clerk.next_reply();

  Ledger ledger(plan);
  std::deque<RedisLane> lanes;
  while (lanes.size() < plan.lanes) lanes.emplace_back(place).send_read(ledger);
  while (!ledger.over()) {
    for (RedisLane& lane : lanes) lane.advance(ledger);
  }
  for (RedisLane& lane : lanes) {
    for (int reply = 0; reply < 3; ++reply) lane.next_reply();  // Its last EXEC.
  }

  std::int64_t sum = 0;
  for (std::size_t at = 0; at < plan.accounts; ++at) clerk.append({"GET", account(at)});
  for (std::size_t at = 0; at < plan.accounts; ++at) sum += std::stoll(clerk.next_reply().str);
  return ledger.figures(sum);
}

Result<void> run(const TransferPlan& plan) {
  constexpr std::string_view kRedis = "redis://";
  report(plan.address.starts_with(kRedis) ? measure_redis(plan, plan.address.substr(kRedis.size()))
                                          : measure_nessie(plan));
  return {};
}

}  // namespace
}  // namespace rocket::bench

int main(int argc, char** argv) {
  rocket::bench::TransferPlan plan;
  rocketnet::Settings settings{{"accounts", "N", "How many there are (default 100000)",
                                rocketnet::count_into(plan.accounts, 2)},
                               {"lanes", "N", "Transfers under way at once (default 32)",
                                rocketnet::count_into(plan.lanes, 1)}};
  add_settings(settings, plan.timing);
  add_settings(settings, plan.client);
  const rocket::cli::Command command{
      .summary = "Move money between accounts by transactions, and print figures as JSON",
      .examples = {"bench_transfers shm://demo", "bench_transfers redis://127.0.0.1:6379"},
      .arguments = {{"ADDR", "A Nessie node, or redis://HOST:PORT",
                     rocketnet::into(plan.address, rocketnet::parse_text)}},
      .settings = settings,
      .run = [&] { return rocket::bench::run(plan); }};
  return rocket::cli::run({"bench_transfers", command.summary, {command}}, argc, argv);
}
