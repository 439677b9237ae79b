#include "durability/recovery.h"

#include <array>
#include <unordered_map>

#include "format/reserved_key.h"
#include "protocol/usage.h"
#include "rocketnet/log.h"
#include "shard/tree_builder.h"

namespace nessie::internal {
namespace {

class ShardLoader {
 public:
  ShardLoader(const storage::Folder& folder, HashIndex& index, ReadingProgress& progress,
              std::size_t number)
      : folder_(folder), index_(index), progress_(progress), number_(number) {}

  Result<RecoveredShard> run() {
    Result<storage::JournalState> state = replay([this](Bytes bytes) { return load_all(bytes); });
    if (const Result<void> built = state ? build_tree() : Result<void>(); !built) {
      state = fail(built.error());
    }
    if (!state && overflowed_) state = load_only_survivors();
    return state.map([this](const auto& found) { return RecoveredShard{found, dropped_keys_}; });
  }

 private:
  /// Two hashes stand for a key, since a collision of one would lose a key now and then.
  using Digest = std::pair<std::uint64_t, std::uint64_t>;
  struct FirstHalf {
    std::size_t operator()(const Digest& digest) const { return digest.first; }
  };

  Result<storage::JournalState> replay(std::function<Result<void>(Bytes)> on_payload) {
    return storage::replay(folder_, kRecordContent,
                           {.on_payload = std::move(on_payload),
                            .on_snapshot = [this](std::uint64_t keys) { index_.reserve(keys); },
                            .on_progress = progress_.handler(number_)});
  }

  [[nodiscard]] bool is_gone(const KeyRecord& record) const {
    return record.erased || record.expiry <= now_;
  }

  Result<void> load(const KeyRecord& record) {
    if (is_gone(record)) {
      index_.unload(bytes_of(record.key));
      return {};
    }
    Result<void> loaded = index_.load(record.entry_header(), bytes_of(record.key), record.value);
    // Finding the survivors takes memory, and a cache must not drop keys for a passing shortage.
    host_is_short_ = !loaded && index_.cells().host_is_short();
    overflowed_ = !loaded && !host_is_short_;
    if (host_is_short_) return fail(host_memory_short());
    return loaded;
  }

  Result<void> build_tree() {
    Result<void> built = TreeBuilder(index_).run();
    overflowed_ = !built && !index_.cells().host_is_short();
    return built;
  }

  [[nodiscard]] static bool is_evictable(std::string_view key) {
    return !is_reserved(key) && !is_tree_key(key);
  }

  [[nodiscard]] Error too_much() const {
    return {Errc::kNoMemory, "the keys in " + rocketnet::quote(folder_.path()) +
                                 " do not fit in memory; start the node with more --memory"};
  }

  /// Each record's slots are fetched while the records before it are loaded.
  Result<void> load_all(Bytes payload) {
    std::array<KeyRecord, 8> ahead;
    for (std::size_t parsed = 0, loaded = 0; !payload.empty() || loaded < parsed;) {
      if (payload.empty() || parsed - loaded == ahead.size()) {
        if (Result<void> done = load(ahead[loaded++ % ahead.size()]); !done) return done;
        continue;
      }
      const std::optional<KeyRecord> record = take_record(payload);
      if (!record) return fail(malformed_record());
      index_.prefetch(index_.hash_of(record->key));
      ahead[parsed++ % ahead.size()] = *record;
    }
    return {};
  }

  /// A replay passes through states that the shard never had, and leaves gaps between its entries,
  /// so it can overflow a shard that its end would fit. This finds each key's last record first.
  Result<storage::JournalState> load_only_survivors() {
    for (ItemId id = 0; id < index_.id_limit(); ++id) {
      const Item& item = index_.item(id);
      if (item.state != Item::State::kFree) index_.unload(index_.key(item.place));
    }
    const auto digest_of = [this](const KeyRecord& record) {
      return Digest(index_.hash_of(record.key), hash_bytes(bytes_of(record.key), kGoldenRatio));
    };
    std::unordered_map<Digest, std::uint64_t, FirstHalf> last;
    std::uint64_t count = 0;
    bool has_fixed = false;
    const auto note = [&](const KeyRecord& record) {
      has_fixed = has_fixed || !is_evictable(record.key);
      last[digest_of(record)] = ++count;
      if (is_gone(record)) last.erase(digest_of(record));
      return Result<void>();
    };
    auto noted = replay([&](Bytes bytes) { return for_each_record(bytes, note); });
    if (!noted) return noted;

    bool evictable = false;
    const auto load_if_last = [&](const KeyRecord& record) -> Result<void> {
      const auto found = last.find(digest_of(record));
      ++count;
      if (found == last.end() || found->second != count) return {};
      if (is_evictable(record.key) != evictable || load(record)) return {};
      if (host_is_short_) return fail(host_memory_short());
      ++dropped_keys_;
      if (index_.info().evicts != 0 && evictable) return {};
      return fail(too_much());
    };
    const auto load_pass = [&] {
      count = 0;
      return replay([&](Bytes bytes) { return for_each_record(bytes, load_if_last); });
    };
    const auto finish_tables = [&]() -> Result<storage::JournalState> {
      const Result<void> built = build_tree();
      return built ? noted : fail(overflowed_ ? too_much() : built.error());
    };
    // Tables and the records of transactions go first, since they cannot be evicted. Where nothing
    // can be, the tree goes last, since only it may use the reserve.
    if (auto loaded = has_fixed ? load_pass() : noted; !loaded) return loaded;
    if (auto built = index_.info().evicts != 0 ? finish_tables() : noted; !built) return built;
    evictable = true;
    return load_pass().and_then([&](const auto& state) {
      noted = state;
      return finish_tables();
    });
  }

  const storage::Folder& folder_;
  HashIndex& index_;
  ReadingProgress& progress_;
  const std::size_t number_;
  const Expiry now_ = expires_in({});
  bool overflowed_ = false;
  bool host_is_short_ = false;
  std::uint64_t dropped_keys_ = 0;
};

}  // namespace

Result<RecoveredShard> recover_shard(const storage::Folder& folder, HashIndex& index,
                                     ReadingProgress& progress, std::size_t number) {
  return ShardLoader(folder, index, progress, number).run();
}

}  // namespace nessie::internal
