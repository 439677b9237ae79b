#include "sim/memory_store.h"

#include "rocketnet/events.h"

namespace rocket::sim {

using namespace std::chrono_literals;
using rocketnet::Errc;
using rocketnet::fail;
using rocketnet::Result;
using rocketnet::cluster::ConditionalPut;
using rocketnet::cluster::KeyRange;
using rocketnet::cluster::KeyValue;
using rocketnet::cluster::LeaseId;
using rocketnet::cluster::Task;

class MemoryStore::Client final : public rocketnet::cluster::CoordinationStore {
 public:
  Client(MemoryStore& store, rocketnet::Worker& worker, Path& path, Duration timeout)
      : store_(store),
        path_(path),
        timeout_(timeout),
        timer_(worker, [this] { sleeper_.resume(); }) {}

  Task<Result<std::vector<KeyValue>>> read(KeyRange range, std::size_t limit) override {
    return call<std::vector<KeyValue>>([this, range, limit] {
      std::vector<KeyValue> pairs;
      const auto end = store_.entries_.lower_bound(range.end);
      for (auto next = store_.entries_.lower_bound(range.begin); next != end; ++next) {
        pairs.push_back(next->second.pair);
        if (pairs.size() == limit) break;
      }
      return pairs;
    });
  }

  Task<Result<bool>> put_if(ConditionalPut put) override {
    if (!reaches() && store_.random_.chance(0.3)) {
      store_.late_writes_.emplace(store_.timeline_.now() + up_to(2 * timeout_), put);
    }
    return call<bool>([this, put] {
      if (store_.random_.chance(0.02)) std::ignore = store_.put_if(put);
      return store_.put_if(put);
    });
  }

  Task<Result<LeaseId>> grant(std::chrono::seconds time_to_live) override {
    return call<LeaseId>([this, time_to_live] {
      path_.lease = ++store_.last_lease_;
      store_.leases_[path_.lease] = {time_to_live, store_.timeline_.now() + time_to_live};
      return path_.lease;
    });
  }

  Task<Result<bool>> keep_alive(LeaseId lease) override {
    return call<bool>([this, lease] {
      const auto found = store_.leases_.find(lease);
      if (found == store_.leases_.end()) return false;
      found->second.expires_at = store_.timeline_.now() + found->second.time_to_live;
      return true;
    });
  }

  void close(LeaseId lease) override {
    timer_.cancel();
    if (reaches()) store_.revoke(lease);
  }

 private:
  struct Sleep : std::suspend_always {
    Client* client;
    Duration time;
    void await_suspend(std::coroutine_handle<> handle) const {
      client->sleeper_ = handle;
      client->timer_.start(time);
    }
  };

  [[nodiscard]] bool reaches() const { return path_.open && store_.up_; }
  Duration up_to(Duration most) { return store_.random_.up_to(most); }
  Duration latency() { return up_to(store_.random_.chance(0.005) ? 200ms : 1ms); }

  template <class T>
  Task<Result<T>> call(std::function<Result<T>()> request) {
    // Most requests arrive at once, which halves the turns that a run takes.
    if (store_.random_.chance(0.25)) {
      const Sleep request_travels{{}, this, latency()};
      co_await request_travels;
    }
    if (reaches()) {
      store_.catch_up();
      Result<T> result = request();
      const Sleep reply_travels{{}, this, latency()};
      co_await reply_travels;
      if (reaches()) co_return result;
    }
    const Sleep failure_shows{{}, this, up_to(timeout_)};
    co_await failure_shows;
    co_return fail(Errc::kRefused, "the simulated store does not answer");
  }

  MemoryStore& store_;
  Path& path_;
  const Duration timeout_;
  std::coroutine_handle<> sleeper_;
  rocketnet::Timer timer_;
};

std::unique_ptr<rocketnet::cluster::CoordinationStore> MemoryStore::connect(
    rocketnet::Worker& worker, Path& path, Duration timeout) {
  return std::make_unique<Client>(*this, worker, path, timeout);
}

void MemoryStore::revoke(LeaseId lease) {
  if (leases_.erase(lease) == 0) return;
  std::erase_if(entries_, [lease](const auto& entry) { return entry.second.lease == lease; });
}

void MemoryStore::come_up(bool restarted) {
  if (std::exchange(up_, true) || !restarted) return;
  for (auto& [id, lease] : leases_) lease.expires_at = timeline_.now() + lease.time_to_live;
}

void MemoryStore::catch_up() {
  const Time now = timeline_.now();
  for (auto next = leases_.begin(); next != leases_.end();) {
    const auto lease = next++;
    if (lease->second.expires_at <= now) revoke(lease->first);
  }
  while (!late_writes_.empty() && late_writes_.begin()->first <= now) {
    std::ignore = put_if(late_writes_.extract(late_writes_.begin()).mapped());
  }
}

Result<bool> MemoryStore::put_if(const ConditionalPut& put) {
  for (const auto& [key, revision] : put.conditions) {
    const auto found = entries_.find(key);
    if ((found != entries_.end() ? found->second.pair.revision : 0) != revision) return false;
  }
  if (put.lease != 0 && !leases_.contains(put.lease)) {
    return fail(Errc::kRefused, "the lease has expired");
  }
  entries_[put.key] = {{put.key, put.value, ++revision_}, put.lease};
  for (const auto& [key, value] : put.also_put) entries_[key] = {{key, value, revision_}};
  for (const KeyRange& range : put.also_erase) {
    entries_.erase(entries_.lower_bound(range.begin), entries_.lower_bound(range.end));
  }
  ++writes_;
  return true;
}

}  // namespace rocket::sim
