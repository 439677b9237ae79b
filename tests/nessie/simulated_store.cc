#include "nessie/simulated_store.h"

#include <stdexcept>

namespace nessie::test {
namespace {

ClientOptions in_process(ClientOptions options, rocket::sim::Process& process) {
  options.worker = process.worker_options();
  return options;
}

}  // namespace

SimulatedNode::SimulatedNode(Timeline& timeline, const NodeOptions& options, const Join& join,
                             std::int64_t drift_ppm, const internal::TestHooks& hooks)
    : process(timeline, drift_ppm),
      server(must(
          Server::start(worker, options, hooks,
                        join ? std::bind_front(join, std::ref(worker)) : Server::JoinCluster()))) {
  process.start(worker, [this] { server->poll(Duration::max()); });
}

NodeOptions simulated_node_options(const std::string& address) {
  return {.listen = {address}, .memory_bytes = kMiB, .shortcut = false};
}

ClientOptions simulated_client_options(Mode mode, Duration timeout) {
  return {.mode = mode, .timeout = timeout, .shortcut = false, .cache_bytes = kMiB};
}

BackgroundClient::BackgroundClient(Timeline& its_timeline, const std::string& addresses,
                                   ClientOptions options, std::int64_t drift_ppm)
    : timeline(its_timeline),
      process(timeline, drift_ppm),
      client(must(Client::connect(addresses, in_process(std::move(options), process)))),
      session_(client.session(worker)) {
  process.start(worker, [this] { session_.poll(Duration::max()); });
}

BackgroundClient::~BackgroundClient() { process.stop(); }

void BackgroundClient::start(Operation& operation, std::function<void(Operation&)> done) {
  must(session_.start(operation, std::move(done)));
  process.wake_by({});
}

void BackgroundClient::wait() {
  if (timeline.run_until([this] { return session_.open() == 0; }, 5min)) return;
  throw std::runtime_error("an operation outlived its timeout");
}

Workload::Workload(BackgroundClient& client, Player player, SharedHistory& history,
                   std::vector<Scheme> schemes, Duration max_pause)
    : client_(client),
      player_(std::move(player)),
      history_(history),
      schemes_(std::move(schemes)),
      max_pause_(max_pause),
      random_(client.worker.random_seed()),
      pause_(client.worker, [this] { start_next(); }) {
  pause_.start({});
}

void Workload::hurry() {
  if (pause_.running()) pause_.start({});
}

void Workload::finish() {
  finished_ = true;
  pause_.cancel();
  client_.wait();
}

void Workload::start_next() {
  player_.choose(move_);
  const Scheme scheme = schemes_[random_.below(schemes_.size())];
  if (move_.operation.verb == Verb::kPut) move_.operation.scheme = scheme;
  if (random_.below(10) == 0) {
    move_.operation = Operation::move(move_.key, scheme);
  } else {
    move_.event.begin = ++history_.clock;
    position_ = history_.events.size();
    history_.events.push_back(move_.event);
  }
  client_.start(move_.operation, [this](Operation&) { record(); });
}

void Workload::record() {
  const Result<Outcome>& result = move_.operation.result;
  if (!result && result.error().code() == Errc::kLost && history_.first_loss.empty()) {
    history_.first_loss = move_.key + ": " + std::string(result.error().message());
  }
  const std::array answers{Errc::kNotFound, Errc::kExists, Errc::kInvalidArgument};
  if (!result && std::ranges::count(answers, result.error().code()) == 0 &&
      history_.first_failure.empty()) {
    history_.first_failure = move_.key + ": " + std::string(result.error().message());
  }
  // A move changes neither value nor version, so it has no place in the history.
  if (move_.operation.verb != Verb::kMove) {
    move_.event.end = ++history_.clock;
    player_.record(move_);
    history_.events[position_] = move_.event;
  }
  if (!finished_) pause_.start(random_.below(4) == 0 ? random_.up_to(max_pause_) : Duration());
}

}  // namespace nessie::test
