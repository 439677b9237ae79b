#include <atomic>

#include "base/scoped.h"
#include "base/thread.h"
#include "core/fork_support.h"
#include "rbmq/native/client.h"
#include "rocketbufs/rbmq_consumer.h"

namespace rbmq {

using rocketnet::fail;

class Consumer::Impl {
 public:
  Impl(std::string_view address, std::string_view topic, const ConsumerOptions& consumer,
       const rocketbufs::Options& options)
      : never_sleeps_(options.worker.wait == rocketnet::WaitPolicy::kBusy),
        worker_(options.worker),
        engine_(internal::native::ConsumerEngine::open(
            worker_,
            {std::string(address), options.network, consumer.give_up_after, options.retry_for},
            std::string(topic), {consumer.from, consumer.offsets, consumer.partitions})),
        on_change_(engine_->changed(), [this] { has_changed_ = true; }) {
    engine_->set_waiting(false);
  }

  Result<void> connect(Duration timeout) {
    if (worker_.poll_until([&] { return engine_->ready() || !engine_->status(); }, timeout))
      return engine_->status();
    return fail(Errc::kTimeout,
                engine_->hindrance().within("the topic was not opened in time").message());
  }

  Result<std::size_t> poll(const std::function<void(const StoredRecord&)>& callback,
                           Duration timeout, std::size_t max_records) {
    if (const Result<void> allowed = check_call(); !allowed) return fail(allowed.error());
    const rocketnet::internal::Scoped polling(is_polling_, true);
    // A caller that takes a few records at a time should not pay for a system call each time.
    constexpr unsigned kCallsPerPoll = 64;
    if (!has_more_ || ++calls_ % kCallsPerPoll == 0) worker_.poll();
    engine_->set_waiting(false);
    std::size_t taken = take(callback, max_records);
    if (taken == 0 && max_records > 0 && timeout > Duration::zero())
      taken = await(callback, worker_.deadline_after(timeout), max_records);
    if (taken == 0 && !engine_->status()) return fail(engine_->status().error());
    return taken;
  }

  void wake() {
    if (origin_.in_child()) return;
    is_woken_ = true;
    worker_.wake();
  }

  Result<void> seek(std::uint32_t partition, Offset offset) {
    return check_call().and_then([&]() -> Result<void> {
      const std::vector<Offset> positions = engine_->positions();
      if (partition >= positions.size() || positions[partition] < 0)
        return fail(Errc::kInvalidArgument, "the consumer does not read that partition");
      if (offset < 0) return fail(Errc::kInvalidArgument, "an offset cannot be negative");
      engine_->seek(partition, offset);
      has_more_ = false;
      return engine_->status();
    });
  }

  [[nodiscard]] const internal::native::ConsumerEngine& engine() const { return *engine_; }

 private:
  [[nodiscard]] Result<void> check_call() const {
    if (origin_.in_child()) return rocketbufs::internal::fail_inherited();
    if (is_polling_)
      return fail(Errc::kDeadlock, "call the consumer after its callback has returned");
    return {};
  }

  std::size_t take(const std::function<void(const StoredRecord&)>& callback, std::size_t most) {
    has_changed_ = has_more_ = false;
    callback_ = &callback;
    left_ = most;
    return engine_->take(accept_);
  }

  bool accept(const StoredRecord& record) {
    if (left_ == 0) {
      has_more_ = true;
      return false;
    }
    (*callback_)(record);
    --left_;
    return true;
  }

  std::size_t await(const std::function<void(const StoredRecord&)>& callback,
                    internal::Time deadline, std::size_t most) {
    engine_->set_waiting(!never_sleeps_);
    for (has_changed_ = true;;) {
      // A look at the rings is an event too, so looking after every event would never sleep.
      if (has_changed_ || never_sleeps_) {
        if (const std::size_t taken = take(callback, most); taken > 0) return taken;
      }
      const Duration left = deadline - worker_.now();
      if (!engine_->status() || is_woken_.exchange(false) || left <= Duration::zero()) return 0;
      worker_.poll(never_sleeps_ ? Duration::zero() : left);
    }
  }

  const rocketbufs::internal::ForkDetector origin_;
  const bool never_sleeps_;
  rocketnet::Worker worker_;
  const std::unique_ptr<internal::native::ConsumerEngine> engine_;
  const internal::Observer on_change_;
  const std::function<bool(const StoredRecord&)> accept_ = [this](const StoredRecord& record) {
    return accept(record);
  };
  const std::function<void(const StoredRecord&)>* callback_ = nullptr;
  std::size_t left_ = 0;
  bool has_changed_ = false;
  bool has_more_ = false;
  bool is_polling_ = false;
  unsigned calls_ = 0;
  std::atomic<bool> is_woken_ = false;
};

Result<Consumer> Consumer::connect(std::string_view address, std::string_view topic,
                                   const ConsumerOptions& consumer,
                                   const rocketbufs::Options& options) {
  return rocketnet::internal::catch_errors([&] {
    const auto impl = rocketbufs::internal::make_fork_safe<Impl>(address, topic, consumer, options);
    rocketnet::must(impl->connect(options.block_timeout));
    return Consumer(impl);
  });
}

Result<std::size_t> Consumer::poll(const std::function<void(const StoredRecord&)>& callback,
                                   Duration timeout, std::size_t max_records) {
  return impl_->poll(callback, timeout, max_records);
}

void Consumer::wake() { impl_->wake(); }

Result<void> Consumer::seek(std::uint32_t partition, Offset offset) {
  return impl_->seek(partition, offset);
}

std::vector<Offset> Consumer::positions() const { return impl_->engine().positions(); }

std::uint64_t Consumer::skipped() const { return impl_->engine().skipped(); }

}  // namespace rbmq
