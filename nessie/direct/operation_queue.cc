#include "direct/operation_queue.h"

#include <new>

namespace nessie::internal {
namespace {

/// Several times what a session may have open, since it forgets the requests that time out.
constexpr unsigned kMaxOpenPerCaller = 4 * Engine::kMaxOpen;
/// With this many open at the node, a caller may have little more than a session may.
constexpr std::size_t kCrowdedAt = 65536;
constexpr unsigned kMaxOpenWhenCrowded = Engine::kMaxOpen + 256;
/// What one buffer, and all of them, may keep for their next use.
constexpr std::size_t kMaxKeptBufferBytes = 256 * kKiB;
constexpr std::size_t kMaxKeptBytes = 32 * kMiB;

}  // namespace

struct OperationQueue::Buffer {
  std::string bytes;
  std::size_t kept = 0;  ///< Its part of `kept_bytes_`.
};

/// One request and its reply.
struct OperationQueue::Exchange {
  explicit Exchange(Scheduler& scheduler) : sending(scheduler, Time::max()) {}

  Caller* caller = nullptr;
  CallerState* state = nullptr;
  Responder responder;  ///< Pins the caller.
  WaitGroup sending;
  Operation operation;
  RunOptions options;
  Buffer request;  ///< The key and the value.
  Buffer value;    ///< For a get's reply.
};

OperationQueue::OperationQueue(Engine& engine) : engine_(engine) {}
OperationQueue::~OperationQueue() = default;

void OperationQueue::push(Caller& caller, CallerState& state, Responder&& responder,
                          const OperateRequest& request, Bytes key, Bytes value) {
  const bool crowded = exchanges_.size() - free_.size() >= kCrowdedAt;
  if (state.open_ >= (crowded ? kMaxOpenWhenCrowded : kMaxOpenPerCaller)) {
    return caller.close(too_many_requests());
  }
  if (free_.empty()) {
    exchanges_.push_back(std::make_unique<Exchange>(engine_.context().scheduler));
    free_.push_back(exchanges_.back().get());
  }
  Exchange& exchange = *free_.back();
  const std::size_t bytes = key.size() + value.size();
  if (!caller.admit_request(bytes)) return responder.refuse(buffers_full());
  std::string& copy = exchange.request.bytes;
  try {
    if (copy.capacity() < bytes) copy.reserve(bytes);
  } catch (const std::bad_alloc&) {
    caller.requests().remove(bytes);
    return responder.refuse(cannot_allocate());
  }

  free_.pop_back();
  ++state.open_;
  exchange.caller = &caller;
  exchange.state = &state;
  exchange.responder = std::move(responder);
  const std::string_view copied = copy.append(text_of(key)).append(text_of(value));
  exchange.operation = {.verb = request.verb,
                        .condition = request.condition,
                        .key = copied.substr(0, key.size()),
                        .value = copied.substr(key.size()),
                        .text = &exchange.value.bytes,
                        .version = request.version,
                        .expiry = request.expiry(),
                        .delta = request.delta};
  exchange.options = {.only_from_home = request.only_from_home != 0,
                      .value_limit = request.value_limit,
                      .replies = &caller.replies()};
  backlog_.push(&exchange);
}

void OperationQueue::dispatch() {
  while (can_dispatch()) {
    Exchange& exchange = *backlog_.pop();
    engine_.start(
        exchange.operation, [this, &exchange](Operation&) { reply(exchange); }, &exchange.options);
  }
}

void OperationQueue::reply(Exchange& exchange) {
  clear(exchange.request, exchange.caller->requests());
  if (const Result<Outcome>& result = exchange.operation.result) {
    exchange.responder.queue_reply(exchange.sending, OperateReply::of(*result),
                                   bytes_of(exchange.value.bytes));
  } else {
    exchange.responder.queue_refusal(exchange.sending, result.error());
  }
  if (exchange.state->replying_.empty()) replying_.push_back(exchange.state);
  exchange.state->replying_.push(&exchange);
}

void OperationQueue::flush() {
  std::erase_if(replying_, [this](CallerState* state) {
    Queue<Exchange*>& replies = state->replying_;
    Caller& caller = *replies.front()->caller;
    caller.flush();
    while (!replies.empty() && replies.front()->sending.idle()) {
      Exchange* const exchange = replies.pop();
      --state->open_;
      clear(exchange->value, caller.replies());
      exchange->responder = {};
      free_.push_back(exchange);
    }
    return replies.empty();
  });
}

void OperationQueue::clear(Buffer& buffer, Account& account) {
  account.remove(buffer.bytes.size());
  buffer.bytes.clear();
  kept_bytes_ -= buffer.kept;
  const std::size_t capacity = buffer.bytes.capacity();
  if (capacity > kMaxKeptBufferBytes || kept_bytes_ + capacity > kMaxKeptBytes) {
    buffer.bytes.shrink_to_fit();
  }
  buffer.kept = buffer.bytes.capacity();
  kept_bytes_ += buffer.kept;
}

}  // namespace nessie::internal
