#include "transaction/transaction_manager.h"

#include <algorithm>

#include "transaction/step_rights.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kMaxOpenTransactions = 16384;
constexpr std::size_t kMaxOpenTransactionBytes = 2 * kMaxTransactionBytes;
constexpr Duration kMaxDumpWait = std::chrono::seconds(4);

}  // namespace

TransactionManager::TransactionManager(Scheduler& scheduler, Participant& participant, Place place,
                                       std::function<Cluster&()> peers, std::uint64_t seed)
    : scheduler_(scheduler),
      participant_(participant),
      place_(place),
      peers_(std::move(peers)),
      random_(seed) {}

bool TransactionManager::handle(RpcChannel& caller, const RpcMessage& message) {
  if (message.method < static_cast<std::uint32_t>(Method::kTransact) ||
      message.method > static_cast<std::uint32_t>(Method::kDump)) {
    return false;
  }
  Responder responder(caller, message);
  const auto prepare = message.as<PrepareRequest>();
  // A home that has been replaced, or has yet to recover, would give wrong answers.
  if (const Result<void> serving = participant_.check_serving(); !serving) {
    responder.refuse(serving.error());
  } else if (const auto decision = message.as<DecideRequest>()) {
    answer_decision(std::move(responder), *decision);
  } else if (const auto inquiry = message.as<InquireRequest>()) {
    responder.reply(InquireRequest::Reply{answer_inquiry(inquiry->id)});
  } else if (const auto dump = message.as<DumpRequest>()) {
    spawn(answer_dump(caller, std::move(responder), dump->phase));
  } else if (!prepare && !message.as<TransactRequest>()) {
    return false;
  } else if (paused_) {
    responder.refuse(Error(Errc::kPeerLost, "unavailable: the keys are moving to other nodes"));
  } else if (open_requests_ >= kMaxOpenTransactions ||
             (open_bytes_ > 0 && open_bytes_ + message.body.size() > kMaxOpenTransactionBytes)) {
    responder.refuse(buffers_full());
  } else {
    ++open_requests_;
    open_bytes_ += message.body.size();
    const rocketnet::Connection& connection = caller.connection();
    std::optional<Rights> rights;
    if (prepare) rights = decode_part_rights(text_of(message.key_after(*prepare)));
    if (!connection.peer_rights().is_root()) rights = connection.peer_rights();
    arrivals_.push({std::move(responder), prepare, std::string(text_of(message.body)),
                    std::move(rights), connection.peer()});
  }
  return true;
}

void TransactionManager::advance() {
  std::erase_if(tasks_, [](const Task<>& task) { return task.done(); });
  // Their replies leave before the next ones start, so that a client works while this thread does.
  constexpr unsigned kStartedAtOnce = 8;
  for (unsigned started = 0; started < kStartedAtOnce && !arrivals_.empty(); ++started) {
    spawn(serve(arrivals_.pop()));
  }
}

bool TransactionManager::drained() const {
  return arrivals_.empty() && std::ranges::all_of(tasks_, &Task<>::done);
}

unsigned TransactionManager::shard_of(std::string_view key) const {
  if (place_.shards == 1) return 0;
  return shard_of_key(bytes_of(key), place_.store_id, place_.shards);
}

void TransactionManager::spawn(Task<> task) {
  if (!task.done()) tasks_.push_back(std::move(task));
}

// A task may have been resumed by the scheduler of the connections, which this one knows nothing
// of.
Time TransactionManager::now() {
  scheduler_.time_passed();
  return scheduler_.now();
}

Task<> TransactionManager::pause(Duration delay, const void* topic) {
  scheduler_.time_passed();
  return scheduler_.sleep(delay, topic);
}

bool TransactionManager::is_gone(unsigned shard) {
  Cluster& cluster = peers_();
  return !cluster.context().owners_write() && cluster.refuses(shard);
}

Task<> TransactionManager::serve(Arrival arrival) {
  OpenPart part;
  part.body = std::move(arrival.body);
  Result<std::vector<TransactionStep>> steps = decode_steps(part.body);
  if (steps) part.patience = time_to_hold(*steps);
  part.deadline = now() + part.patience;
  if (steps && arrival.rights && !arrival.prepare) {
    const Result<void> allowed = check_steps(*steps, *arrival.rights, arrival.peer);
    if (!allowed) steps = fail(allowed.error());
  }
  const auto is_in_table = [](const TransactionStep& step) { return is_table_key(step.key); };
  if (steps && arrival.rights && std::ranges::any_of(*steps, is_in_table)) {
    part.rights = std::move(arrival.rights);
  }
  if (!steps) {
    arrival.responder.refuse(steps.error());
  } else if (arrival.prepare) {
    part.steps = std::move(*steps);
    part.head = arrival.prepare->head;
    part.writes = arrival.prepare->writes != 0;
    co_await take_part(part, arrival.responder);
  } else {
    part.steps = std::move(*steps);
    co_await coordinate(part, arrival.responder);
  }
  --open_requests_;
  open_bytes_ -= part.body.size();
}

Task<Result<void>> TransactionManager::commit(Part& part) {
  Result<void> committed = co_await participant_.commit(part);
  dumps_.note_committed(part);
  co_return committed;
}

Task<> TransactionManager::answer_dump(RpcChannel& caller, Responder responder,
                                       DumpRequest::Phase phase) {
  using enum DumpRequest::Phase;
  const auto no_body = [](auto...) { return std::string(); };
  if (phase == kBegin) co_return responder.respond(dumps_.begin(caller).map(no_body));
  const auto writes = [](const auto& open) { return open.second->writes; };
  for (const Time deadline = now() + kMaxDumpWait;;) {
    const Result<bool> paused = dumps_.renew(caller, now(), phase == kPause);
    if (!paused || phase == kEnd) {
      dumps_.end(caller);
      co_return responder.respond(paused.map(no_body));
    }
    const bool waits = *paused && (coordinating_ > 0 ||
                                   (phase == kCollect && std::ranges::any_of(parts_, writes)));
    if (!waits) break;
    if (now() >= deadline) {
      dumps_.end(caller);
      co_return responder.refuse(Error(
          Errc::kPeerLost, "unavailable: a transaction waits for a node that is down; dump again"));
    }
    co_await pause(std::chrono::milliseconds(1));
  }
  responder.respond(phase == kCollect ? dumps_.collect(caller) : std::string());
}

}  // namespace nessie::internal
