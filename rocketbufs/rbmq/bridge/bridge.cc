// The side of the bridge that other threads call. It hands their calls to `BridgeService`.

#include "core/internal_access.h"
#include "rbmq/bridge/service.h"
#include "rbmq/routing_costs.h"

namespace rbmq::internal::bridge {
namespace {

using rocketbufs::internal::WorkerLoop;

class MemberHandle final : public DurableMember {
 public:
  /// What the subscriber's thread and the first worker share.
  struct Inbox {
    std::mutex mutex;
    std::vector<std::uint32_t> tickets;
    bool is_due = false;
    // Only tasks use these.
    std::vector<std::uint32_t> taken;
    std::weak_ptr<MemberProxy> proxy;
  };

  MemberHandle(TaskRunner& tasks, BridgeService& service, std::string topic,
               std::shared_ptr<Inbox> inbox)
      : tasks_(tasks), service_(service), topic_(std::move(topic)), inbox_(std::move(inbox)) {}

  void acknowledge(std::uint32_t ticket) override { pass_on(ticket); }
  void keep_alive() override { pass_on(std::nullopt); }

  void leave(bool is_orderly, Bridge::Done done) override {
    tasks_.post([&service = service_, topic = topic_, inbox = inbox_, is_orderly, done] {
      inbox->proxy.lock()->leave(is_orderly, [&service, topic, inbox, done](const auto& outcome) {
        service.remove_member(topic, inbox->proxy.lock());
        done(outcome);
      });
    });
  }

 private:
  void pass_on(std::optional<std::uint32_t> ticket) {
    // A member that repeats no acknowledgement has at most its prefetch to give.
    constexpr std::size_t kMaxWaiting = 4 * kMaxPrefetch;
    const std::lock_guard lock(inbox_->mutex);
    if (ticket && inbox_->tickets.size() < kMaxWaiting) inbox_->tickets.push_back(*ticket);
    if (std::exchange(inbox_->is_due, true)) return;
    tasks_.post([inbox = inbox_] {
      {
        const std::lock_guard taking(inbox->mutex);
        inbox->taken.swap(inbox->tickets);
        inbox->is_due = false;
      }
      inbox->proxy.lock()->acknowledge(inbox->taken);
      inbox->taken.clear();
    });
  }

  TaskRunner& tasks_;
  BridgeService& service_;
  const std::string topic_;
  const std::shared_ptr<Inbox> inbox_;
};

class BridgeFront final : public Bridge {
 public:
  BridgeFront(const Runtime& runtime, Router& router)
      : pool_(rocketbufs::internal::InternalAccess::pool(runtime)),
        router_(router),
        tasks_(std::make_shared<TaskRunner>(pool_->loops().front())),
        appenders_(pool_->loops().size()) {}

  ~BridgeFront() override {
    for (std::size_t i = 0; i < appenders_.size(); ++i) {
      pool_->loops()[i]->dispatch([table = std::move(appenders_[i])]() mutable { table.reset(); });
    }
    pool_->wait_for_loops();
  }

  std::unique_ptr<Service> start(replication::Node& node, const native::ClientSetup& self,
                                 Hooks hooks) override {
    // Both times are short enough that a client with the same timeout still hears the reason.
    const Duration block_timeout = pool_->options().block_timeout;
    for_appenders_ = self;
    for_appenders_.give_up_after = block_timeout / 2;
    native::ClientSetup patient = self;
    patient.give_up_after = Duration::max();
    auto service = std::make_unique<BridgeService>(
        Context{tasks_->loop().worker(), *tasks_, router_, patient, std::move(hooks),
                block_timeout / 3, members_with_records_},
        node);
    service_ = service.get();
    return service;
  }

  void stop() override { tasks_->stop(); }

  AppenderTable& appenders(WorkerLoop& loop) override {
    const auto& loops = pool_->loops();
    const auto place = std::ranges::find(loops, &loop, &std::shared_ptr<WorkerLoop>::get);
    auto& table = appenders_.at(static_cast<std::size_t>(place - loops.begin()));
    if (!table) table = std::make_shared<AppenderTable>(loop.worker(), for_appenders_, busy_);
    return *table;
  }

  bool is_committing() const override { return *busy_ > 0; }

  std::unique_ptr<AppenderTable> make_appenders(Worker& worker) const override {
    return std::make_unique<AppenderTable>(worker, for_appenders_,
                                           std::make_shared<BusyCount::element_type>());
  }

  Result<Watch> watch(Interest interest) override {
    const auto charge = std::make_shared<ByteBudget::Charge>(router_.budget);
    if (!charge->try_resize(kWatchCost + 2 * interest.pattern.size()))
      return fail(routing_budget_exhausted());
    const auto kept = std::make_shared<const Interest>(std::move(interest));
    tasks_->post([this, kept] { service_->feeds().add(*kept); });
    return Watch(kept.get(), [this, kept, charge](const Interest*) {
      tasks_->post([this, kept] { service_->feeds().remove(*kept); });
    });
  }

  void when_ready(Watch watch, Done done) override {
    tasks_->post([this, watch, done] { service_->feeds().when_ready(*watch, done); });
  }

  void catch_up(std::vector<Watch> watches, Done done) override {
    tasks_->post([this, all = std::move(watches), done] { service_->feeds().catch_up(all, done); });
  }

  void catch_up_and_pause(Done done) override {
    tasks_->post([this, done] { service_->feeds().catch_up_and_pause(done); });
  }

  std::unique_ptr<DurableMember> join(std::shared_ptr<QueueGroup> group,
                                      SubscriptionQueue::Recipient recipient,
                                      const SubscribeOptions& options, Done joined) override {
    const auto inbox = std::make_shared<MemberHandle::Inbox>();
    tasks_->post([this, inbox, group, recipient, options, joined] {
      const auto proxy =
          std::make_shared<MemberProxy>(service_->context(), group, recipient, options, joined);
      inbox->proxy = proxy;
      service_->add_member(group->spec.pattern, proxy);
    });
    return std::make_unique<MemberHandle>(*tasks_, *service_, group->spec.pattern, inbox);
  }

  void stop_members() override {
    tasks_->post([this] { service_->stop_members(); });
  }

  bool members_hold_records() const override { return members_with_records_ > 0; }

  void create_group(const QueueRequest& request, Counted done) override {
    const auto call = [this, request](const native::ClientSetup& setup, const Counted& finish) {
      return groups::create_group(tasks_->loop().worker(), setup, request.pattern,
                                  request.options.group, lossless_group(),
                                  [finish](const Result<void>& made) {
                                    finish(made.map([] { return std::uint64_t{0}; }));
                                  });
    };
    tasks_->post([this, call, done] { service_->call_group_service(call, done); });
  }

  void delete_group(const QueueRequest& request, bool discard, Counted done) override {
    const auto call = [this, request, discard](const native::ClientSetup& setup,
                                               const Counted& finish) {
      return groups::delete_group(tasks_->loop().worker(), setup, request.pattern,
                                  request.options.group, discard, finish);
    };
    tasks_->post([this, call, done] { service_->call_group_service(call, done); });
  }

 private:
  const std::shared_ptr<rocketbufs::internal::LoopPool> pool_;
  Router& router_;
  const std::shared_ptr<TaskRunner> tasks_;
  BridgeService* service_ = nullptr;  ///< Only tasks use it, and none runs once it is gone.
  native::ClientSetup for_appenders_;
  std::vector<std::shared_ptr<AppenderTable>> appenders_;  ///< By worker.
  const BusyCount busy_ = std::make_shared<BusyCount::element_type>();
  std::atomic<std::size_t> members_with_records_ = 0;
};

}  // namespace
}  // namespace rbmq::internal::bridge

namespace rbmq::internal {

std::unique_ptr<Bridge> Bridge::make(const Runtime& runtime, Router& router) {
  return std::make_unique<bridge::BridgeFront>(runtime, router);
}

}  // namespace rbmq::internal
