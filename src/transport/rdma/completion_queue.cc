#include "transport/rdma/completion_queue.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "transport/rdma/setup_thread.h"

namespace rocketnet::internal {
namespace {

constexpr std::size_t kCompletionsPerPoll = 64;

struct WorkerQueues {
  std::vector<std::shared_ptr<CompletionQueue>> all;
};

Result<void> create_objects(QueueObjects& objects, const std::string& card) {
  const Result<Device*> device = Device::open(card);
  if (!device) return fail(device.error());
  objects.device = *device;
  objects.channel.reset(ibv_create_comp_channel(objects.device->context()));
  if (!objects.channel || ::fcntl(objects.channel->fd, F_SETFL, O_NONBLOCK) != 0) {
    return fail(verbs_error("cannot create a completion channel"));
  }
  objects.completions.reset(ibv_create_cq(objects.device->context(), kCompletionQueueEntries,
                                          nullptr, objects.channel.get(),
                                          objects.device->next_vector()));
  if (!objects.completions) return fail(verbs_error("cannot create a completion queue"));
  return {};
}

Result<void> open_domain(DomainObjects& objects, const QueueObjects& queue,
                         const DomainName& name) {
  auto domain = queue.failure ? fail(*queue.failure) : Domain::open(*queue.device, name);
  if (!domain) return fail(objects.failure.emplace(domain.error()));
  objects.domain = std::move(*domain);
  return {};
}

Result<SharedRegistration> register_block(DomainObjects& objects, std::size_t bytes,
                                          bool relaxed_ordering) {
  if (objects.failure) return fail(*objects.failure);
  auto block = Memory::create(bytes, {}).and_then([&](const auto& memory) {
    return register_memory(*objects.domain, *memory, {.relaxed_ordering = relaxed_ordering});
  });
  if (block) objects.blocks.push_back(*block);
  return block;
}

}  // namespace

DomainPools::DomainPools(DomainName name, std::weak_ptr<Reactor> reactor, bool relaxed_ordering,
                         RegisteredPool::Quota& slot_quota, RegisteredPool::Quota& chunk_quota)
    : name_(std::move(name)),
      reactor_(std::move(reactor)),
      relaxed_ordering_(relaxed_ordering),
      block_bytes_(name_.kind == DomainName::Kind::kPassing ? kSmallBlockBytes : kBlockBytes),
      slots_(kSlotBytes, block_bytes_, slot_quota, [this] { grow(slots_); }),
      chunks_(kChunkBytes, block_bytes_, chunk_quota, [this] { grow(chunks_); }) {}

DomainPools::~DomainPools() { SetupThread::for_queues().release(std::move(objects_)); }

void DomainPools::grow(RegisteredPool& pool) {
  SetupThread::for_queues().run(
      [objects = objects_, bytes = block_bytes_, relaxed = relaxed_ordering_] {
        return register_block(*objects, bytes, relaxed);
      },
      reactor_,
      [self = weak_from_this(), &pool](const Result<SharedRegistration>& block) {
        if (!self.expired()) pool.add_block(block);
      });
}

CompletionQueue& CompletionQueue::with_room(const std::shared_ptr<Reactor>& reactor,
                                            const std::string& card, bool relaxed_ordering) {
  auto& queues = reactor->shared_state<WorkerQueues>().all;
  std::erase_if(queues, [](const auto& queue) {
    return queue->broken_ && queue->members_.empty() && !queue->hot_;
  });
  const auto found = std::ranges::find_if(queues, [&](const auto& queue) {
    return queue->card_ == card && queue->relaxed_ordering_ == relaxed_ordering &&
           !queue->broken_ && queue->members_.size() < kPathsPerCompletionQueue;
  });
  if (found != queues.end()) return **found;
  queues.push_back(std::make_shared<CompletionQueue>(reactor, card, relaxed_ordering));
  queues.back()->open();
  return *queues.back();
}

CompletionQueue::CompletionQueue(const std::shared_ptr<Reactor>& reactor, std::string card,
                                 bool relaxed_ordering)
    : reactor_(*reactor),
      weak_reactor_(reactor),
      card_(std::move(card)),
      relaxed_ordering_(relaxed_ordering) {
  // Requests point into both, so neither may move.
  chain.reserve(kMaxRequests);
  chain_parts.reserve(kMaxRequests);
}

CompletionQueue::~CompletionQueue() {
  watch_.reset();
  SetupThread::for_queues().release(std::move(objects_));
}

void CompletionQueue::open() {
  const auto on_failure = [self = weak_from_this(),
                           worker = weak_reactor_](const DeviceFailure& failure) {
    const auto reactor = worker.lock();
    if (!reactor || self.expired()) return false;
    reactor->hand_over([self, failure] {
      if (const auto queue = self.lock()) queue->on_device_failure(failure);
    });
    return true;
  };
  SetupThread::for_queues().run(
      [objects = objects_, card = card_, on_failure] {
        return create_objects(*objects, card)
            .map([&] { objects->device->subscribe(on_failure); })
            .or_else([&](const Error& why) { objects->failure = why; });
      },
      weak_reactor_,
      [self = weak_from_this()](const Result<void>& opened) {
        if (const auto queue = self.lock()) queue->on_opened(opened);
      });
}

void CompletionQueue::on_opened(const Result<void>& opened) {
  broken_ = !opened;
  if (broken_) return;
  watch_.emplace(reactor_.loop(), objects_->channel->fd, [this](Readiness) {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    // Acknowledged at once: destroying a queue waits for every event that was taken from it.
    if (ibv_get_cq_event(objects_->channel.get(), &queue, &context) == 0) {
      ibv_ack_cq_events(queue, 1);
    } else if (!would_block(errno)) {
      return on_device_failure({});
    }
    event_requested_ = false;
    heat();
  });
  heat();
}

std::shared_ptr<DomainPools> CompletionQueue::pools_in(const DomainName& domain) {
  std::shared_ptr<DomainPools>& pools = pools_[domain.text];
  if (pools) return pools;
  pools = std::make_shared<DomainPools>(domain, weak_reactor_, relaxed_ordering_, slot_quota_,
                                        chunk_quota_);
  SetupThread::for_queues().run(
      [objects = pools->objects(), queue = objects_, domain] {
        return open_domain(*objects, *queue, domain);
      },
      weak_reactor_,
      [self = weak_from_this(), made = std::weak_ptr(pools)](const Result<void>& opened) {
        // The next connection starts afresh.
        const auto queue = self.lock();
        const auto failed = opened ? nullptr : made.lock();
        if (queue && failed) queue->pools_.erase(failed->name().text);
      });
  return pools;
}

CompletionQueue::MemberId CompletionQueue::add(std::shared_ptr<Member> member,
                                               const DomainName& domain) {
  std::shared_ptr<DomainPools> pools = pools_in(domain);
  pools->slots().reserve(kOwnSlots);
  pools->chunks().reserve(1);
  while (members_.contains(++last_id_)) {
  }
  members_.emplace(last_id_, Entry{std::move(member), std::move(pools)});
  return last_id_;
}

void CompletionQueue::remove(MemberId id, std::function<bool()> destroy_pair) {
  SetupThread::for_queues().run(std::move(destroy_pair), weak_reactor_,
                                [self = weak_from_this(), id](bool destroyed) {
                                  const auto queue = self.lock();
                                  if (queue && destroyed) queue->forget(id);
                                });
}

void CompletionQueue::forget(MemberId id) {
  collect();  // The pair's last completions still take up room.
  members_.at(id).member->release_buffers();
  const std::shared_ptr<DomainPools> pools = members_.at(id).pools;
  members_.erase(id);
  pools->slots().unreserve(kOwnSlots);
  pools->chunks().unreserve(1);
  const auto listed = pools_.find(pools->name().text);
  if (pools->name().kind == DomainName::Kind::kPassing && pools->slots().unused() &&
      listed != pools_.end() && listed->second == pools) {
    pools_.erase(listed);
  }
}

void CompletionQueue::heat() {
  if (!std::exchange(hot_, true)) reactor_.add_hot(*this);
}

void CompletionQueue::collect() {
  // Peers may keep sending, but what was in the queue at the start is no more than it holds.
  for (std::size_t taken = 0; taken < kCompletionQueueEntries; taken += kCompletionsPerPoll) {
    if (record_completions() < kCompletionsPerPoll) break;
  }
  if (!due_.empty()) heat();
}

std::size_t CompletionQueue::record_completions() {
  may_hold_more_ = false;
  if (!watch_) return 0;
  std::array<ibv_wc, kCompletionsPerPoll> storage;  // NOLINT(*-member-init): the card fills it.
  const int count = ibv_poll_cq(objects_->completions.get(), storage.size(), storage.data());
  auto found = members_.end();
  for (const ibv_wc& completion : std::span(storage).first(std::max(count, 0))) {
    const auto id = static_cast<MemberId>(completion.wr_id >> 32);
    if (found == members_.end() || found->first != id) found = members_.find(id);
    if (found == members_.end()) continue;
    found->second.member->record(completion);
    if (!std::exchange(found->second.due, true)) due_.push_back(id);
  }
  may_hold_more_ = std::cmp_equal(count, kCompletionsPerPoll);
  return std::max(count, 0);
}

std::size_t CompletionQueue::poll() {
  const std::size_t recorded = record_completions();
  if (due_.empty()) return recorded;
  used_since_tick_ = true;
  // A handler that closes a connection collects more, which wait for the next poll.
  const std::size_t count = due_.size();
  for (std::size_t i = 0; i < count; ++i) {
    const auto found = members_.find(due_[i]);
    if (found == members_.end()) continue;
    found->second.due = false;
    found->second.member->dispatch();
  }
  due_.erase(due_.begin(), due_.begin() + static_cast<std::ptrdiff_t>(count));
  return std::max(recorded, count);
}

/// A completion that came before the request raises no event, so the queue must be polled once
/// more.
bool CompletionQueue::cool() {
  if (watch_ && !std::exchange(event_requested_, true)) {
    ibv_req_notify_cq(objects_->completions.get(), 0);
    may_hold_more_ = true;
  }
  hot_ = !due_.empty() || may_hold_more_;
  return !hot_;
}

void CompletionQueue::on_device_failure(const DeviceFailure& failure) {
  using Scope = DeviceFailure::Scope;
  if (failure.scope == Scope::kCompletionQueue &&
      failure.completion_queue != objects_->completions.get()) {
    return;
  }
  if (failure.scope == Scope::kDevice || failure.scope == Scope::kCompletionQueue) {
    collect();
    broken_ = true;
    watch_.reset();
  }
  for (const auto& [id, entry] : members_) entry.member->on_device_failure(failure);
}

}  // namespace rocketnet::internal
