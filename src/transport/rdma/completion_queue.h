#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/reactor.h"
#include "transport/rdma/domain.h"
#include "transport/rdma/registered_pool.h"
#include "transport/rdma/sizes.h"

namespace rocketnet::internal {

/// The library goes on counting the queue of a removed card, and then refuses to close its channel.
inline int destroy_channel(ibv_comp_channel* channel) {
  if (ibv_destroy_comp_channel(channel) == 0) return 0;
  ::close(channel->fd);
  return EIO;
}

/// The verbs objects behind a `CompletionQueue`. The setup thread makes them, and each queue pair
/// keeps them until it has been destroyed.
struct QueueObjects {
  std::optional<Error> failure;  ///< Why they could not be made.
  Device* device = nullptr;
  VerbsPtr<ibv_comp_channel, destroy_channel> channel;
  VerbsPtr<ibv_cq, ibv_destroy_cq> completions;
};

/// The verbs objects behind a `DomainPools`, which are made and kept likewise.
struct DomainObjects {
  std::optional<Error> failure;  ///< Why they could not be made.
  std::shared_ptr<Domain> domain;
  std::vector<SharedRegistration> blocks;  ///< Only for the setup thread.
};

/// The buffers that the paths of one completion queue share in one protection domain. They belong
/// to the worker's thread.
class DomainPools : public std::enable_shared_from_this<DomainPools> {
 public:
  DomainPools(DomainName name, std::weak_ptr<Reactor> reactor, bool relaxed_ordering,
              RegisteredPool::Quota& slot_quota, RegisteredPool::Quota& chunk_quota);
  DomainPools(const DomainPools&) = delete;
  DomainPools& operator=(const DomainPools&) = delete;
  ~DomainPools();

  [[nodiscard]] const DomainName& name() const { return name_; }
  [[nodiscard]] const std::shared_ptr<DomainObjects>& objects() const { return objects_; }
  [[nodiscard]] RegisteredPool& slots() { return slots_; }
  [[nodiscard]] RegisteredPool& chunks() { return chunks_; }

 private:
  void grow(RegisteredPool& pool);

  const DomainName name_;
  const std::weak_ptr<Reactor> reactor_;
  const bool relaxed_ordering_;
  const std::size_t block_bytes_;
  std::shared_ptr<DomainObjects> objects_ = std::make_shared<DomainObjects>();
  RegisteredPool slots_;
  RegisteredPool chunks_;
};

/// What the paths of one worker share on one card: a completion queue, polled once a turn however
/// many they are, and the pools of each protection domain. It belongs to the worker's thread.
class CompletionQueue final : public Pollable,
                              public std::enable_shared_from_this<CompletionQueue> {
 public:
  /// A path, as the queue sees it.
  class Member {
   public:
    virtual ~Member() = default;
    /// Only records the completion, since this may be called inside a handler.
    virtual void record(const ibv_wc& completion) = 0;
    /// Acts on what has been recorded.
    virtual void dispatch() = 0;
    virtual void on_device_failure(const DeviceFailure& failure) = 0;
    /// Gives back what it has taken, once its queue pair has been destroyed.
    virtual void release_buffers() = 0;
  };
  using MemberId = std::uint32_t;

  /// One of the worker's queues on `card` that has room for a member. A new one is ready by the
  /// time that any later task of the setup thread reports back.
  [[nodiscard]] static CompletionQueue& with_room(const std::shared_ptr<Reactor>& reactor,
                                                  const std::string& card, bool relaxed_ordering);

  CompletionQueue(const std::shared_ptr<Reactor>& reactor, std::string card, bool relaxed_ordering);
  ~CompletionQueue() override;

  /// Reserves the member's own buffers, in `domain`, which is made ready as the queue is. The high
  /// half of its work requests' ids must be the result.
  [[nodiscard]] MemberId add(std::shared_ptr<Member> member, const DomainName& domain);
  /// Runs `destroy_pair` on the setup thread, and if that succeeds lets go of the member and its
  /// buffers.
  void remove(MemberId id, std::function<bool()> destroy_pair);

  /// Has every completion so far recorded. They are dispatched by the next poll.
  void collect();
  /// Has the queue polled each turn, until the worker next sleeps.
  void heat();

  [[nodiscard]] const std::shared_ptr<QueueObjects>& objects() const { return objects_; }
  [[nodiscard]] bool relaxed_ordering() const { return relaxed_ordering_; }
  [[nodiscard]] DomainPools& pools_of(MemberId id) { return *members_.at(id).pools; }

  std::size_t borrowed_requests = 0;
  std::uint32_t busy_receivers = 0;  ///< The paths that want more slots than their own.
  /// The chain that a member is building. It must post it before another member starts one.
  std::vector<ibv_send_wr> chain;
  std::vector<ibv_sge> chain_parts;

  std::size_t poll() override;
  [[nodiscard]] bool cool() override;
  [[nodiscard]] bool idle() const override { return !std::exchange(used_since_tick_, false); }

 private:
  struct Entry {
    std::shared_ptr<Member> member;
    std::shared_ptr<DomainPools> pools;
    bool due = false;  ///< It is in `due_`.
  };

  void open();
  void on_opened(const Result<void>& opened);
  [[nodiscard]] std::shared_ptr<DomainPools> pools_in(const DomainName& domain);
  void forget(MemberId id);
  std::size_t record_completions();
  void on_device_failure(const DeviceFailure& failure);

  Reactor& reactor_;
  const std::weak_ptr<Reactor> weak_reactor_;
  const std::string card_;
  const bool relaxed_ordering_;
  std::shared_ptr<QueueObjects> objects_ = std::make_shared<QueueObjects>();
  RegisteredPool::Quota slot_quota_{kSharedSlots};
  RegisteredPool::Quota chunk_quota_{kSharedChunks};
  std::unordered_map<std::string, std::shared_ptr<DomainPools>> pools_;  ///< By the domain's name.
  std::unordered_map<MemberId, Entry> members_;
  MemberId last_id_ = 0;
  std::vector<MemberId> due_;
  std::optional<Watch> watch_;  ///< Set while the queue works.
  bool broken_ = false;
  bool hot_ = false;
  mutable bool used_since_tick_ = false;
  bool event_requested_ = false;
  bool may_hold_more_ = false;  ///< It may hold completions that no event will announce.
};

}  // namespace rocketnet::internal
