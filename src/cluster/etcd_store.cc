#include "cluster/etcd_store.h"

#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/check.h"
#include "base/system.h"
#include "base/thread.h"
#include "cluster/etcd.h"
#include "rocketnet/events.h"

namespace rocketnet::cluster {
namespace {

class EtcdStore final : public CoordinationStore {
 public:
  EtcdStore(Worker& worker, Etcd etcd, internal::Fd finished)
      : etcd_(std::move(etcd)),
        finished_(std::move(finished)),
        watch_(worker, finished_.get(), [this](Readiness) { resume_caller(); }),
        thread_([this] { run_jobs(); }) {}
  EtcdStore(const EtcdStore&) = delete;
  EtcdStore& operator=(const EtcdStore&) = delete;
  ~EtcdStore() override { stop_thread(); }

  Task<Result<std::vector<KeyValue>>> read(KeyRange range, std::size_t limit) override {
    return call<std::vector<KeyValue>>([this, range, limit] { return etcd_.read(range, limit); });
  }
  Task<Result<bool>> put_if(ConditionalPut put) override {
    return call<bool>([this, put] { return etcd_.put_if(put); });
  }
  Task<Result<LeaseId>> grant(std::chrono::seconds time_to_live) override {
    return call<LeaseId>([this, time_to_live] {
      return etcd_.grant(time_to_live).map([&](LeaseId lease) {
        max_silence_ = Duration(time_to_live) / 4;
        return lease_ = lease;
      });
    });
  }
  Task<Result<bool>> keep_alive(LeaseId lease) override {
    return call<bool>([this, lease] { return etcd_.keep_alive(lease); });
  }

  void close(LeaseId lease) override {
    stop_thread();
    caller_ = {};
    if (lease != 0) std::ignore = etcd_.revoke(lease);  // If this fails, it expires.
  }

 private:
  struct Finished : std::suspend_always {
    std::coroutine_handle<>* caller;
    void await_suspend(std::coroutine_handle<> handle) const { *caller = handle; }
  };

  /// The job points into this frame, which its owner keeps until the job ends or `close` returns.
  template <class T>
  Task<Result<T>> call(std::function<Result<T>()> request) {
    std::optional<Result<T>> result;
    start_job([&result, &request] { result.emplace(request()); });
    const Finished finished{{}, &caller_};
    co_await finished;
    co_return std::move(result).value();
  }

  void start_job(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    ROCKET_CHECK(!job_ && !caller_);
    job_ = std::move(job);
    wake_.notify_one();
  }

  /// Also keeps the lease alive while the worker is silent, so that a slow name lookup or a large
  /// allocation there does not cost the member its role. Only the worker's own reads let it serve.
  void run_jobs() {
    std::unique_lock lock(mutex_);
    for (;;) {
      if (!wake_.wait_for(lock, max_silence_, [this] { return stopping_ || job_; })) {
        lock.unlock();
        if (lease_ != 0) std::ignore = etcd_.keep_alive(lease_);
        lock.lock();
        continue;
      }
      if (stopping_) return;
      lock.unlock();
      job_();
      lock.lock();
      job_ = nullptr;
      ::eventfd_write(finished_.get(), 1);
    }
  }

  void resume_caller() {
    eventfd_t count = 0;
    std::unique_lock lock(mutex_);  // Orders the job's writes before the caller's reads.
    if (::eventfd_read(finished_.get(), &count) != 0 || !caller_) return;
    lock.unlock();
    std::exchange(caller_, {}).resume();
  }

  void stop_thread() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  Etcd etcd_;  ///< This and the next two are the thread's, until that is joined.
  LeaseId lease_ = 0;
  Duration max_silence_ = std::chrono::hours(1);
  internal::Fd finished_;
  Watch watch_;
  std::coroutine_handle<> caller_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::function<void()> job_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<CoordinationStore>> open_etcd_store(Worker& worker,
                                                           const EtcdOptions& options) {
  Result<Etcd> etcd = Etcd::open(options);
  if (!etcd) return fail(etcd.error());
  internal::Fd finished(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!finished) return fail(internal::system_error("cannot create an event for etcd's replies"));
  return internal::catch_errors([&]() -> std::unique_ptr<CoordinationStore> {
    return std::make_unique<EtcdStore>(worker, std::move(*etcd), std::move(finished));
  });
}

}  // namespace rocketnet::cluster
