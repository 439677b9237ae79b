#include "resilience/store.h"

#include <csignal>
#include <sstream>

#include "cluster/etcd.h"
#include "protocol/description.h"

namespace nessie::test {
namespace {

/// The nodes' own hosts are not in the test certificate.
constexpr const char* kCertifiedName = "localhost";
constexpr unsigned kLoadKeys = 150;
constexpr Lengths kLoadLengths{0, 700, 9000};

void await(std::string_view what, const std::function<bool()>& condition) {
  const auto paced = [&] { return condition() || (std::this_thread::sleep_for(20ms), false); };
  if (!eventually(paced)) throw std::runtime_error(fmt::format("gave up waiting for {}", what));
}

}  // namespace

Store::Store(Shape shape, const std::string& etcd_host)
    : shape_(std::move(shape)), etcd_(etcd_host) {}

Store::Store(const std::string& transport, Shape shape)
    : Store(std::move(shape), own_loopback_address()) {
  const unsigned nodes = shape_.data + shape_.redundant + shape_.spares;
  for (const std::string& address : fixed_addresses(transport, nodes)) add(address);
  open();
}

Store::~Store() {
  if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  fmt::print("{}", past_logs_);
  for (const Member& member : members_) {
    if (!member.process) continue;
    fmt::print("--- {}{}\n{}", member.address, member.process->running() ? "" : " (ended)",
               member.process->errors());
  }
}

Arguments Store::serve_command() const {
  Arguments words{command("nessie"),
                  "serve",
                  "--no-shortcut",
                  "--wait=sleep",
                  "--etcd",
                  etcd_.url(),
                  "--data-nodes",
                  std::to_string(shape_.data),
                  "--redundant-nodes",
                  std::to_string(shape_.redundant),
                  "--lease",
                  fmt::format("{}s", shape_.lease.count()),
                  "--tls-name",
                  kCertifiedName};
  if (!shape_.schemes.empty()) words.push_back("--scheme=" + to_string(shape_.schemes.front()));
  for (const Arguments& more : {network_flags(), shape_.flags}) {
    words.insert(words.end(), more.begin(), more.end());
  }
  return words;
}

Process& Store::add(const std::string& address, const Arguments& launcher, const Arguments& flags) {
  Arguments words = launcher;
  for (const Arguments& more :
       {serve_command(), Arguments{"--listen", address, "--metrics", "127.0.0.1:0"}, flags}) {
    words.insert(words.end(), more.begin(), more.end());
  }
  if (shape_.durable) {
    words.insert(words.end(), {"--data-dir", data_dirs_.path(std::to_string(members_.size()))});
  }
  members_.push_back({address, words, std::make_unique<Process>(words)});
  members_.back().process->await_line("listening on ");
  return *members_.back().process;
}

void Store::open() {
  client_.emplace(connect(Mode::kAuto));
  await_whole();
  for (const Scheme scheme : shape_.schemes) must(client_->create_scheme(scheme));
  await_whole();
}

std::string Store::addresses() const {
  std::vector<std::string> all;
  for (const Member& member : members_) all.push_back(member.address);
  return internal::join_list(all);
}

Client Store::connect(Mode mode, rocketnet::Duration timeout) const {
  ClientOptions options = client_options(mode);
  options.timeout = timeout;
  options.network.tls.name = kCertifiedName;
  return must(Client::connect(addresses(), options));
}

internal::ClusterConfig Store::config() const {
  auto etcd = must(rocketnet::cluster::Etcd::open({{etcd_.url()}, kTimeout}));
  return must(
      internal::decode_cluster_config(must(etcd.list("/nessie/nessie/charter")).at(0).value));
}

Process& Store::holder(unsigned role) { return node_at(config().roles.at(role).address); }

std::string Store::data_dir(unsigned role) const {
  const auto found = std::ranges::find(members_, config().roles.at(role).address, &Member::address);
  return data_dirs_.path(std::to_string(found - members_.begin()));
}

Process& Store::node_at(const std::string& address) {
  const auto found = std::ranges::find(members_, address, &Member::address);
  if (found == members_.end()) throw std::runtime_error("no node has that address or role");
  return *found->process;
}

std::size_t Store::heap_bytes() const {
  std::size_t sum = 0;
  for (const Member& member : members_) {
    std::size_t resident = 0;
    std::size_t shared = 0;
    std::istringstream(read_file(fmt::format("/proc/{}/statm", member.process->id()))) >>
        resident >> resident >> shared;
    sum += (resident - shared) * ::sysconf(_SC_PAGESIZE);
  }
  return sum;
}

std::string Store::key_at(unsigned role) {
  static unsigned attempt = 0;
  const auto keys = [&] { return must(client_->status().at(role).statistics).keys; };
  for (const std::uint64_t before = keys();;) {
    std::string key = fmt::format("probe {}", ++attempt);
    must(client_->put(key, ""));
    const bool there = keys() > before;
    must(client_->erase(key));
    if (there) return key;
  }
}

void Store::kill(const std::vector<unsigned>& roles) {
  std::vector<Process*> doomed;
  for (const unsigned role : roles) doomed.push_back(&holder(role));
  for (Process* process : doomed) process->signal(SIGKILL);
  for (Process* process : doomed) EXPECT_EQ(process->wait(), 128 + SIGKILL);
}

void Store::restart_dead() {
  for (Member& member : members_) {
    if (member.process->running()) continue;
    EXPECT_EQ(member.process->wait(), 128 + SIGKILL) << "a node ended by itself";
    past_logs_ += fmt::format("--- {} (killed)\n{}", member.address, member.process->errors());
    member.process = std::make_unique<Process>(member.command_line);
    member.process->await_line("listening on ");
  }
}

void Store::await_successor(unsigned role, const internal::ClusterConfig& before) const {
  await("a successor", [&] {
    const internal::MemberId holder = config().roles[role].holder;
    return holder != 0 && holder != before.roles[role].holder;
  });
}

void Store::await_whole() {
  const auto ready = [](const NodeStatus& node) {
    return node.statistics && node.state == NodeState::kReady;
  };
  const auto full = [](const SchemeStatus& one) { return one.tolerance == one.scheme.extra; };
  try {
    await("the store to be whole", [&] {
      const std::vector<NodeStatus> nodes = client_->status();
      return nodes.size() == members_.size() && std::ranges::all_of(nodes, ready) &&
             std::ranges::all_of(sum_schemes(nodes), full);
    });
  } catch (const std::runtime_error&) {
    const auto report = run({command("nessie"), "status", addresses()});
    fmt::print("{}{}", report.output, report.errors);
    throw;
  }
}

rocket::test::Outcome nessie_command(Arguments words) {
  words.insert(words.begin(), command("nessie"));
  return run(words);
}

testing::AssertionResult ends_with(const rocket::test::Outcome& outcome, int status,
                                   std::string_view text) {
  if (outcome.status == status) return contains(outcome.output + outcome.errors, text);
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.errors;
}

HttpReply page(Process& server, const std::string& path) {
  const std::string url = server.await_line("metrics at ");
  std::this_thread::sleep_for(20ms);  // Callers ask again and again, and each time runs curl.
  return fetch(url.substr(0, url.find('/', 8)) + path);
}

Cargo::Cargo(std::string name, unsigned keys, std::size_t bytes, unsigned edition)
    : pool_(std::make_shared<const std::string>(
          random_bytes(256 * kKiB + bytes, std::hash<std::string>()(name) + edition))) {
  rocket::sim::Random random(keys);
  for (unsigned number = 0; number < keys; ++number) {
    const std::size_t longest = number % 50 == 0 ? 200 * kKiB : number % 2 == 0 ? 8 * kKiB : 200;
    const std::size_t start = random.below(56 * kKiB);
    keys_.push_back(fmt::format("{} {}", name, number));
    values_.push_back(
        std::string_view(*pool_).substr(start, bytes != 0 ? bytes : random.below(longest)));
  }
}

std::vector<Operation> Cargo::try_write(Client& client, Scheme scheme) const {
  std::vector<Operation> puts;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    puts.push_back(Operation::put(keys_[i], values_[i]).with_scheme(scheme));
  }
  client.run(puts);
  return puts;
}

void Cargo::write(Client& client, Scheme scheme) const {
  for (const Operation& put : try_write(client, scheme)) must(put.result);
}

std::vector<Result<std::string>> Cargo::read(Client& client) const {
  std::vector<Result<std::string>> found(keys_.size());
  std::vector<Operation> gets;
  for (std::size_t i = 0; i < keys_.size(); ++i)
    gets.push_back(Operation::get(keys_[i], *found[i]));
  client.run(gets);
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    if (!gets[i].result) found[i] = rocketnet::fail(gets[i].result.error());
  }
  return found;
}

testing::AssertionResult Cargo::intact(Client& client) const {
  const std::vector<Result<std::string>> found = read(client);
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    if (found[i] && *found[i] == values_[i]) continue;
    return testing::AssertionFailure()
           << keys_[i] << ": " << (found[i] ? "a wrong value" : found[i].error().message());
  }
  return testing::AssertionSuccess();
}

Load::Load(Store& store) : store_(store) {
  for (unsigned number = 0; number < kModes.size(); ++number) {
    players_.push_back(
        std::async(std::launch::async, [this, number] { return run_player(number); }));
  }
}

std::vector<Event> Load::run_player(unsigned number) {
  Client client = store_.connect(kModes[number]);
  Player player(1, number, kLoadKeys, kLoadLengths);
  rocket::sim::Random random(number);
  const std::vector<Scheme>& schemes = store_.shape().schemes;
  const auto any_scheme = [&] { return schemes[random.below(schemes.size())]; };
  std::vector<Event> history;
  std::array<Move, 6> moves;
  // The pause leaves the nodes, and other tests, their share of two cores.
  for (; !stopping_; std::this_thread::sleep_for(1ms * scaled(1, 10))) {
    std::vector<Operation> batch;
    for (Move& move : moves) {
      player.choose(move);
      const bool put = move.operation.verb == Verb::kPut;
      batch.push_back(put ? move.operation.with_scheme(any_scheme()) : move.operation);
    }
    // A change of scheme changes no answer, so the history need not know of it.
    const std::string moved = fmt::format("key {}", random.below(kLoadKeys));
    batch.push_back(Operation::move(moved, any_scheme()));
    const std::int64_t begin = Clock::now().time_since_epoch().count();
    client.run(batch);
    const std::int64_t end = Clock::now().time_since_epoch().count();
    for (std::size_t i = 0; i < moves.size(); ++i) {
      const auto& result = moves[i].operation.result = batch[i].result;
      player.record(moves[i]);
      history.push_back(moves[i].event);
      history.back().begin = begin;
      history.back().end = end;
      if (result && batch[i].verb == Verb::kPut) ++acknowledged_[number];
      if (!result && result.error().code() == Errc::kLost) ++losses_;
    }
  }
  return history;
}

void Load::await_progress() const {
  for (const std::atomic<unsigned>& count : acknowledged_) {
    const unsigned goal = count + scaled(50, 10);
    await("writes to be acknowledged", [&] { return count >= goal; });
  }
}

testing::AssertionResult Load::finish() {
  stopping_ = true;
  std::vector<Event> history;
  for (auto& player : players_) std::ranges::copy(player.get(), std::back_inserter(history));
  Player auditor(1, kModes.size(), kLoadKeys, kLoadLengths);
  Move move;
  for (unsigned key = 0; key < kLoadKeys; ++key) {
    Player::choose_get(move, key);
    play(store_.client(), auditor, move);
    history.push_back(move.event);
    if (move.event.answer == Answer::kDone || move.event.answer == Answer::kNotFound) continue;
    return testing::AssertionFailure()
           << move.key << ": " << move.operation.result.error().message();
  }
  fmt::print("{} operations, {} unanswered, {} refused\n", history.size(),
             std::ranges::count(history, Answer::kUnknown, &Event::answer),
             std::ranges::count(history, Answer::kRefused, &Event::answer));
  if (losses_ != 0) return testing::AssertionFailure() << losses_ << " answers of kLost";
  return linearizable(history);
}

}  // namespace nessie::test
