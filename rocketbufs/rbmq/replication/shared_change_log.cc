#include <fmt/core.h>

#include "rbmq/replication/change_log.h"
#include "rbmq/replication/words.h"
#include "rocketnet/log.h"

// Every write has the head as its condition, so the changes form one series. A read of `now/`,
// which holds the head and the leases, tells whether there is anything else to read.

namespace rbmq::internal::replication {
namespace {

using rocketnet::cluster::ConditionalPut;
using rocketnet::cluster::KeyRange;
using rocketnet::cluster::KeyValue;
using rocketnet::cluster::LeaseId;
using Pairs = Result<std::vector<KeyValue>>;

constexpr unsigned kHeadVersion = 1;
constexpr std::size_t kSnapshotPartBytes = 512 * kKiB;
/// A snapshot is written once the changes since the last are longer than it, and than this.
constexpr std::uint64_t kMinChangeBytes = 256 * kKiB;
/// What a key costs beyond its value, in the same reckoning.
constexpr std::uint64_t kKeyCostBytes = 200;
constexpr std::size_t kChangesInPage = 512;

struct Head {
  std::string cluster{};
  std::uint64_t sequence = 0;
  std::uint64_t change_bytes = 0;
  std::uint64_t snapshot = 0;  ///< The last change that it shows. Only later ones are kept.
  std::uint64_t snapshot_writer = 0;
  std::uint64_t snapshot_bytes = 0;
  std::int64_t revision = 0;  ///< The store's, and 0 while there is no head.

  [[nodiscard]] std::string text() const {
    return fmt::format("{} {} {} {} {} {:x} {}", kHeadVersion, word_of(cluster), sequence,
                       change_bytes, snapshot, snapshot_writer, snapshot_bytes);
  }
};

Result<Head> parse_head(const KeyValue& pair) {
  Words words(pair.value);
  if (words.number<unsigned>() > kHeadVersion)
    return fail(Errc::kUnsupported, "the cluster's metadata is of a later format; upgrade");
  Head head{.revision = pair.revision};
  head.cluster = words.text();
  head.sequence = words.number<std::uint64_t>();
  head.change_bytes = words.number<std::uint64_t>();
  head.snapshot = words.number<std::uint64_t>();
  head.snapshot_writer = words.hex();
  head.snapshot_bytes = words.number<std::uint64_t>();
  if (words.ended() && head.snapshot <= head.sequence) return head;
  return fail(Errc::kLost, fmt::format("etcd's key {} is damaged", rocketnet::quote(pair.key)));
}

rocketnet::Failure overtaken() {
  return fail(Errc::kRefused, "etcd lacks a part of the metadata, or replaced it during the read");
}

class SharedChangeLog final : public ChangeLog {
 public:
  SharedChangeLog(Worker& worker, std::unique_ptr<rocketnet::cluster::CoordinationStore> store,
                  const SharedLogOptions& options, const ClusterState& state)
      : worker_(worker),
        store_(std::move(store)),
        options_(options),
        state_(state),
        prefix_(fmt::format("/rbmq/{}/", options.cluster_name)),
        head_key_(prefix_ + "now/head"),
        leases_prefix_(prefix_ + "now/lease/") {}

  Task<Result<News>> read(std::string cluster) override {
    if (!sane_) co_return fail(sane_.error());
    News news;
    Result<void> done = co_await keep_alive();
    if (done) done = co_await read_head(news);
    if (done) done = check_continuity(cluster);
    if (done && !news.leased.contains(options_.incarnation)) done = co_await take_lease();
    if (done) done = co_await read_changes(news);
    const Time now = worker_.now();
    if (now - std::exchange(read_at_, now) > Duration(options_.lease) / 2 || !done)
      steady_since_ = now;
    if (!done) co_return fail(done.error());
    news.leased.insert(options_.incarnation);
    news.steady = now >= steady_since_ + options_.lease;
    co_return news;
  }

  Task<Result<void>> append(std::string cluster, std::string change) override {
    if (head_.sequence != state_.sequence())
      co_return fail(Errc::kLost, "the metadata is damaged: a change is under the wrong key");
    Head next = head_;
    next.cluster = std::move(cluster);
    ++next.sequence;
    next.change_bytes += change.size() + kKeyCostBytes;
    ConditionalPut put = put_of(next);
    put.also_put.emplace_back(change_key(next.sequence), change);
    const Result<bool> taken = co_await store_->put_if(std::move(put));
    if (!taken) co_return fail(taken.error());
    if (!*taken) co_return Result<void>();
    own_sequence_ = next.sequence;
    own_change_ = std::move(change);
    if (head_.change_bytes > std::max(kMinChangeBytes, head_.snapshot_bytes))
      co_await write_snapshot();
    co_return Result<void>();
  }

  bool finish() override { return true; }
  void close() override { store_->close(lease_); }

 private:
  [[nodiscard]] std::string change_key(std::uint64_t sequence) const {
    return fmt::format("{}change/{:016x}", prefix_, sequence);
  }
  [[nodiscard]] std::string part_key(std::uint64_t snapshot, std::uint64_t writer,
                                     std::uint64_t offset) const {
    return fmt::format("{}snapshot/{:016x}/{:016x}/{:08x}", prefix_, snapshot, writer, offset);
  }
  [[nodiscard]] ConditionalPut put_of(const Head& next) const {
    return {head_key_, next.text(), {{head_key_, head_.revision}}};
  }

  Task<Result<void>> keep_alive() {
    const Time now = worker_.now();
    if (lease_ == 0 || now < kept_alive_at_ + Duration(options_.lease) / 4)
      co_return Result<void>();
    const Result<bool> alive = co_await store_->keep_alive(lease_);
    if (!alive) co_return fail(alive.error());
    kept_alive_at_ = now;
    if (!*alive) lease_ = 0;
    co_return Result<void>();
  }

  Task<Result<void>> take_lease() {
    kept_alive_at_ = steady_since_ = worker_.now();
    const Result<LeaseId> granted = co_await store_->grant(options_.lease);
    if (!granted) co_return fail(granted.error());
    lease_ = *granted;
    ConditionalPut put;
    put.key = fmt::format("{}{:x}", leases_prefix_, options_.incarnation);
    put.lease = lease_;
    const Result<bool> taken = co_await store_->put_if(std::move(put));
    co_return taken.map([](bool) {});
  }

  Task<Result<void>> read_head(News& news) {
    const std::string now = prefix_ + "now/";
    const Pairs pairs = co_await store_->list(now);
    if (!pairs) co_return fail(pairs.error());
    head_ = {};
    for (const KeyValue& pair : *pairs) {
      if (pair.key.starts_with(leases_prefix_))
        news.leased.insert(Words(std::string_view(pair.key).substr(leases_prefix_.size())).hex());
      if (pair.key != head_key_) continue;
      Result<Head> head = parse_head(pair);
      if (!head) co_return fail(head.error());
      head_ = std::move(*head);
    }
    co_return Result<void>();
  }

  Result<void> check_continuity(const std::string& cluster) {
    if (cluster.empty()) return {};
    if (head_.cluster != cluster) {
      return fail(
          Errc::kNotFound,
          fmt::format("the data directory belongs to cluster {}, but under the name {} etcd "
                      "has {}; check --etcd and --cluster, or give etcd its data back",
                      rocketnet::quote(cluster), rocketnet::quote(options_.cluster_name),
                      head_.revision == 0 ? "nothing" : rocketnet::quote(head_.cluster)));
    }
    // Other changes may come to have the numbers of those that were lost, so this is final.
    if (head_.sequence < state_.sequence()) {
      sane_ = fail(Errc::kNotFound,
                   "etcd has gone back to an earlier state; stop all the brokers, and start them");
    }
    return sane_;
  }

  Task<Result<void>> read_changes(News& news) {
    std::uint64_t at = state_.sequence();
    if (!own_change_.empty() && own_sequence_ == at + 1 && own_sequence_ <= head_.sequence) {
      news.texts.push_back(own_change_);
      ++at;
    }
    if (at < head_.snapshot) {
      Result<std::string> snapshot = co_await read_snapshot();
      if (!snapshot) co_return fail(snapshot.error());
      news.texts.push_back(std::move(*snapshot));
      at = head_.snapshot;
    }
    while (at < head_.sequence) {
      KeyRange range{change_key(at + 1), change_key(head_.sequence + 1)};
      Pairs pairs = co_await store_->read(std::move(range), page_);
      // The reply may have been too long.
      if (!pairs) page_ = std::max<std::size_t>(page_ / 8, 1);
      if (!pairs) co_return fail(pairs.error());
      if (pairs->empty()) co_return overtaken();
      for (KeyValue& pair : *pairs) {
        if (pair.key != change_key(++at)) co_return overtaken();
        news.texts.push_back(std::move(pair.value));
      }
    }
    page_ = kChangesInPage;
    own_change_ = {};
    co_return Result<void>();
  }

  Task<Result<std::string>> read_snapshot() {
    std::string text;
    while (text.size() < head_.snapshot_bytes) {
      std::ignore = co_await keep_alive();
      const std::string key = part_key(head_.snapshot, head_.snapshot_writer, text.size());
      const Pairs pairs = co_await store_->list(key);
      if (!pairs) co_return fail(pairs.error());
      if (pairs->empty() || pairs->front().value.empty()) co_return overtaken();
      text += pairs->front().value;
    }
    co_return text;
  }

  /// If this fails, whoever makes the next change tries again.
  Task<> write_snapshot() {
    const std::uint64_t sequence = state_.sequence();
    const std::string text = state_.snapshot();
    for (std::size_t offset = 0; offset < text.size(); offset += kSnapshotPartBytes) {
      std::ignore = co_await keep_alive();
      ConditionalPut part;
      part.key = part_key(sequence, options_.incarnation, offset);
      part.value = text.substr(offset, kSnapshotPartBytes);
      const Result<bool> taken = co_await store_->put_if(std::move(part));
      if (!taken) co_return;
    }
    constexpr unsigned kAttempts = 4;
    for (unsigned attempt = 0; attempt < kAttempts; ++attempt) {
      News ignored;
      const Result<void> fresh = co_await read_head(ignored);
      if (!fresh || head_.cluster != state_.metadata().cluster_id || head_.sequence < sequence ||
          head_.snapshot >= sequence) {
        co_return;
      }
      const Head next{head_.cluster, head_.sequence,       0,
                      sequence,      options_.incarnation, text.size()};
      ConditionalPut put = put_of(next);
      put.also_erase.push_back({change_key(0), change_key(sequence + 1)});
      put.also_erase.push_back({part_key(0, 0, 0), part_key(sequence, 0, 0)});
      const Result<bool> taken = co_await store_->put_if(std::move(put));
      if (!taken || *taken) co_return;
    }
  }

  Worker& worker_;
  const std::unique_ptr<rocketnet::cluster::CoordinationStore> store_;
  const SharedLogOptions options_;
  const ClusterState& state_;
  const std::string prefix_;
  const std::string head_key_;
  const std::string leases_prefix_;

  Head head_;
  Result<void> sane_;
  std::size_t page_ = kChangesInPage;
  std::uint64_t own_sequence_ = 0;
  std::string own_change_;  ///< It was taken, so there is no need to read it back.
  LeaseId lease_ = 0;
  Time kept_alive_at_{};
  Time read_at_{};
  Time steady_since_{};
};

}  // namespace

std::unique_ptr<ChangeLog> open_shared_change_log(
    Worker& worker, std::unique_ptr<rocketnet::cluster::CoordinationStore> store,
    const SharedLogOptions& options, const ClusterState& state) {
  return std::make_unique<SharedChangeLog>(worker, std::move(store), options, state);
}

}  // namespace rbmq::internal::replication
