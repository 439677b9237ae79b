#include "sim/disk.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "sim/random.h"

namespace rocket::sim {

namespace storage = rocketnet::storage;

struct Disk::Inode {
  /// A write, or a change of length if it has no bytes.
  struct Change {
    std::uint64_t offset = 0;
    std::string bytes{};
  };

  static void store(std::string& file, std::uint64_t offset, std::string_view bytes) {
    if (file.size() < offset + bytes.size()) file.resize(offset + bytes.size());
    file.replace(offset, bytes.size(), bytes);
  }

  void sync() {
    for (const Change& change : std::exchange(changes, {})) {
      if (change.bytes.empty()) durable.resize(change.offset);
      if (!change.bytes.empty()) store(durable, change.offset, change.bytes);
    }
    durable.resize(visible.size());
  }

  void tear(const Change& write, Random& random, double kept) {
    constexpr std::uint64_t kSectorBytes = 512;
    for (std::uint64_t done = 0, count = 0; done < write.bytes.size(); done += count) {
      const std::uint64_t offset = write.offset + done;
      count = std::min(write.bytes.size() - done, kSectorBytes - offset % kSectorBytes);
      if (!random.chance(kept)) continue;
      std::string piece = write.bytes.substr(done, count);
      const std::uint64_t fate = kept < 1 ? random.below(8) : 2;
      if (fate == 0) piece.resize(random.below(count));
      // Bytes that are written again as they were stay so.
      const std::uint64_t at = random.below(count);
      if (fate == 1 && (offset + at >= durable.size() || durable[offset + at] != piece[at])) {
        piece[at] = static_cast<char>(random.next());
      }
      store(durable, offset, piece);
    }
  }

  void lose_power(Random& random) {
    const double kept = static_cast<double>(random.below(5)) / 4;
    const std::uint64_t synced_length = durable.size();
    for (const Change& change : std::exchange(changes, {})) {
      if (!change.bytes.empty()) {
        tear(change, random, kept);
      } else if (random.chance(kept)) {
        durable.resize(change.offset);
      }
    }
    if (durable.size() > synced_length && random.below(4) == 0) {
      durable.resize(synced_length + random.below(durable.size() - synced_length));
    }
    visible = durable;
  }

  bool is_folder = false;
  std::string visible;
  std::string durable;
  std::vector<Change> changes;
  std::uint64_t unreadable = UINT64_MAX;  ///< An offset.
};

struct Disk::State {
  using Names = std::map<std::string, std::shared_ptr<Inode>>;
  /// Takes the name `from` away and gives the name `to`, either of which may be empty.
  struct Renaming {
    std::string from;
    std::string to;
    std::shared_ptr<Inode> inode;

    [[nodiscard]] std::string folder() const { return parent_of(to.empty() ? from : to); }
    void apply(Names& target) const {
      if (const auto old = target.find(from); old != target.end() && old->second == inode) {
        target.erase(old);
      }
      if (!to.empty()) target[to] = inode;
    }
  };

  explicit State(std::uint64_t seed) : random(seed) {}

  static std::string parent_of(const std::string& path) {
    return path.substr(0, std::max<std::size_t>(path.rfind('/'), 1));
  }
  [[nodiscard]] bool has_folder(const std::string& path) const {
    const auto found = names.find(path);
    return path == "/" || (found != names.end() && found->second->is_folder);
  }
  void change(Renaming renaming) {
    renaming.apply(names);
    renamings.push_back(std::move(renaming));
  }
  /// Counts a change or a sync. Returns false if it must fail.
  [[nodiscard]] bool step() {
    if (calls_left == 0) halted = true;
    if (!halted) --calls_left;
    return !halted;
  }
  [[nodiscard]] std::uint64_t used() const {
    std::uint64_t sum = 0;
    for (const auto& [path, inode] : names) sum += inode->visible.size();
    return sum;
  }
  [[nodiscard]] std::uint64_t room() const {
    return capacity == UINT64_MAX ? UINT32_MAX : capacity - std::min(capacity, used());
  }
  void put(const std::string& path, bool is_folder, const std::string& bytes) {
    if (path == "/" || (is_folder && has_folder(path))) return;
    put(parent_of(path), true, {});
    std::shared_ptr<Inode>& inode = names[path];
    if (!inode) inode = std::make_shared<Inode>();
    *inode = {is_folder, bytes, bytes, {}};
    durable_names[path] = inode;
  }

  mutable std::mutex mutex;
  Random random;
  Names names;
  Names durable_names;
  std::vector<Renaming> renamings;
  std::set<std::string> locked;
  std::uint64_t boot = 0;
  std::uint64_t capacity = UINT64_MAX;
  std::uint64_t calls_left = UINT64_MAX;
  bool halted = false;
  std::uint64_t syncs_left = UINT64_MAX;
  std::uint64_t openings_left = UINT64_MAX;
  std::uint64_t retried_syncs = 0;
  std::function<bool(const std::string&)> ignores_sync;
};

class Disk::OpenFile final : public storage::File {
 public:
  OpenFile(std::shared_ptr<State> state, std::shared_ptr<Inode> inode, std::string path,
           bool writable)
      : state_(std::move(state)),
        inode_(std::move(inode)),
        path_(std::move(path)),
        writable_(writable),
        boot_(state_->boot) {}

  rocketnet::Result<std::uint64_t> size() override {
    const std::lock_guard guard(state_->mutex);
    if (!usable()) return failure("examine", EIO);
    return inode_->visible.size();
  }

  rocketnet::Result<std::size_t> read(std::uint64_t offset, rocketnet::MutableBytes into) override {
    const std::lock_guard guard(state_->mutex);
    if (!usable() || (inode_->unreadable >= offset && inode_->unreadable - offset < into.size())) {
      return failure("read", EIO);
    }
    if (offset >= inode_->visible.size()) return 0;
    return inode_->visible.copy(reinterpret_cast<char*>(into.data()), into.size(), offset);
  }

  rocketnet::Result<void> write(std::uint64_t offset, rocketnet::Bytes bytes) override {
    const std::lock_guard guard(state_->mutex);
    if (!may_change()) return failure("write", EIO);
    const std::uint64_t limit = inode_->visible.size() + state_->room();
    const std::string_view part =
        rocketnet::text_of(bytes).substr(0, limit - std::min(limit, offset));
    if (!part.empty()) {
      Inode::store(inode_->visible, offset, part);
      inode_->changes.push_back({offset, std::string(part)});
    }
    if (part.size() < bytes.size()) return failure("write", ENOSPC);
    return {};
  }

  rocketnet::Result<void> allocate(std::uint64_t offset, std::uint64_t bytes) override {
    const std::lock_guard guard(state_->mutex);
    if (!may_change()) return failure("extend", EIO);
    const std::uint64_t length = inode_->visible.size();
    if (offset + bytes > length + state_->room()) return failure("extend", ENOSPC);
    if (offset + bytes > length) set_length(offset + bytes);
    return {};
  }

  rocketnet::Result<void> resize(std::uint64_t bytes) override {
    const std::lock_guard guard(state_->mutex);
    if (!may_change()) return failure("resize", EIO);
    set_length(bytes);
    return {};
  }

  rocketnet::Result<void> sync() override {
    const std::lock_guard guard(state_->mutex);
    if (!may_change()) return rocketnet::fail(storage::sync_error(path_, EIO));
    if (sync_failed_) ++state_->retried_syncs;
    if (state_->syncs_left-- == 0) {
      sync_failed_ = true;
      inode_->changes.clear();
      return rocketnet::fail(storage::sync_error(path_, EIO));
    }
    if (!state_->ignores_sync || !state_->ignores_sync(path_)) inode_->sync();
    return {};
  }

 private:
  [[nodiscard]] bool usable() const { return boot_ == state_->boot && !state_->halted; }
  [[nodiscard]] bool may_change() { return writable_ && usable() && state_->step(); }
  [[nodiscard]] rocketnet::Failure failure(std::string_view action, int cause) const {
    return rocketnet::fail(storage::file_error(action, path_, cause));
  }
  void set_length(std::uint64_t bytes) {
    inode_->visible.resize(bytes);
    inode_->changes.push_back({bytes});
  }

  const std::shared_ptr<State> state_;
  const std::shared_ptr<Inode> inode_;
  const std::string path_;
  const bool writable_;
  const std::uint64_t boot_;
  bool sync_failed_ = false;
};

class Disk::Lock final : public storage::FolderLock {
 public:
  Lock(std::shared_ptr<State> state, std::string path)
      : state_(std::move(state)), path_(std::move(path)), boot_(state_->boot) {}
  ~Lock() override {
    const std::lock_guard guard(state_->mutex);
    if (boot_ == state_->boot) state_->locked.erase(path_);
  }

 private:
  const std::shared_ptr<State> state_;
  const std::string path_;
  const std::uint64_t boot_;
};

Disk::Disk(std::uint64_t seed) : state_(std::make_shared<State>(seed)) {}
Disk::~Disk() = default;

void Disk::power_failure() {
  const std::lock_guard guard(state_->mutex);
  State& state = *state_;
  for (const State::Renaming& renaming : std::exchange(state.renamings, {})) {
    if (state.random.chance(0.5)) renaming.apply(state.durable_names);
  }
  // A folder comes before what is in it, which is lost with it.
  state.names.clear();
  for (const auto& [path, inode] : state.durable_names) {
    if (!state.has_folder(State::parent_of(path))) continue;
    state.names[path] = inode;
    inode->lose_power(state.random);
  }
  state.durable_names = state.names;
  state.locked.clear();
  ++state.boot;
  state.halted = false;
  state.calls_left = UINT64_MAX;
}

void Disk::halt_after(std::uint64_t calls) {
  const std::lock_guard guard(state_->mutex);
  state_->calls_left = calls;
}

bool Disk::halted() const {
  const std::lock_guard guard(state_->mutex);
  return state_->halted;
}

void Disk::resume() {
  const std::lock_guard guard(state_->mutex);
  state_->halted = false;
  state_->calls_left = UINT64_MAX;
}

void Disk::set_capacity(std::uint64_t bytes) {
  const std::lock_guard guard(state_->mutex);
  state_->capacity = bytes;
}

std::uint64_t Disk::used_bytes() const {
  const std::lock_guard guard(state_->mutex);
  return state_->used();
}

void Disk::fail_sync_after(std::uint64_t syncs) {
  const std::lock_guard guard(state_->mutex);
  state_->syncs_left = syncs;
}

void Disk::fail_open_after(std::uint64_t openings) {
  const std::lock_guard guard(state_->mutex);
  state_->openings_left = openings;
}

void Disk::make_unreadable(const std::string& path, std::uint64_t offset) {
  const std::lock_guard guard(state_->mutex);
  state_->names.at(path)->unreadable = offset;
}

std::uint64_t Disk::retried_syncs() const {
  const std::lock_guard guard(state_->mutex);
  return state_->retried_syncs;
}

void Disk::ignore_syncs(std::function<bool(const std::string&)> matches) {
  const std::lock_guard guard(state_->mutex);
  state_->ignores_sync = std::move(matches);
}

std::vector<std::string> Disk::files() const {
  const std::lock_guard guard(state_->mutex);
  std::vector<std::string> paths;
  for (const auto& [path, inode] : state_->names) {
    if (!inode->is_folder) paths.push_back(path);
  }
  return paths;
}

std::string Disk::contents(const std::string& path) const {
  const std::lock_guard guard(state_->mutex);
  return state_->names.at(path)->visible;
}

void Disk::set_contents(const std::string& path, const std::string& bytes) {
  const std::lock_guard guard(state_->mutex);
  state_->put(path, false, bytes);
}

void Disk::copy_from(const Disk& other) {
  const std::scoped_lock guard(state_->mutex, other.state_->mutex);
  state_->names.clear();
  state_->durable_names.clear();
  state_->renamings.clear();
  for (const auto& [path, inode] : other.state_->names) {
    state_->put(path, inode->is_folder, inode->visible);
  }
}

rocketnet::Result<std::unique_ptr<storage::File>> Disk::open(const std::string& path,
                                                             storage::OpenMode mode) {
  const std::lock_guard guard(state_->mutex);
  const bool creates = mode == storage::OpenMode::kCreate;
  const auto failure = [&](int cause) {
    return rocketnet::fail(storage::file_error(creates ? "create" : "open", path, cause));
  };
  if (creates ? !state_->step() : state_->halted) return failure(EIO);
  if (state_->openings_left-- == 0) return failure(EMFILE);
  if (state_->has_folder(path)) return failure(EISDIR);
  if (!state_->names.contains(path)) {
    if (!creates || !state_->has_folder(State::parent_of(path))) return failure(ENOENT);
    state_->change({{}, path, std::make_shared<Inode>()});
  }
  const std::shared_ptr<Inode> inode = state_->names.at(path);
  if (creates) {
    inode->visible.clear();
    inode->changes.push_back({0});
  }
  return std::make_unique<OpenFile>(state_, inode, path, mode != storage::OpenMode::kRead);
}

rocketnet::Result<void> Disk::rename(const std::string& from, const std::string& to) {
  const std::lock_guard guard(state_->mutex);
  const int cause = !state_->step() ? EIO : state_->names.contains(from) ? 0 : ENOENT;
  if (cause != 0) return rocketnet::fail(storage::file_error("rename", from, cause));
  state_->change({from, to, state_->names.at(from)});
  return {};
}

rocketnet::Result<void> Disk::remove(const std::string& path) {
  const std::lock_guard guard(state_->mutex);
  const auto inside = state_->names.lower_bound(path + "/");
  const bool full = inside != state_->names.end() && inside->first.starts_with(path + "/");
  const int cause = !state_->step() ? EIO : full ? ENOTEMPTY : 0;
  if (cause != 0) return rocketnet::fail(storage::file_error("remove", path, cause));
  if (state_->names.contains(path)) state_->change({path, {}, state_->names.at(path)});
  return {};
}

bool Disk::is_folder(const std::string& path) {
  const std::lock_guard guard(state_->mutex);
  return state_->has_folder(path);
}

rocketnet::Result<void> Disk::make_folder(const std::string& path) {
  const std::lock_guard guard(state_->mutex);
  int cause = state_->step() ? 0 : EIO;
  if (cause == 0 && state_->has_folder(path)) return {};
  if (state_->names.contains(path) || !state_->has_folder(State::parent_of(path))) cause = ENOTDIR;
  if (cause != 0) return rocketnet::fail(storage::file_error("make the folder", path, cause));
  const auto inode = std::make_shared<Inode>();
  inode->is_folder = true;
  state_->change({{}, path, inode});
  return {};
}

rocketnet::Result<std::vector<std::string>> Disk::list(const std::string& path) {
  const std::lock_guard guard(state_->mutex);
  const int cause = state_->halted ? EIO : state_->has_folder(path) ? 0 : ENOENT;
  if (cause != 0) return rocketnet::fail(storage::file_error("list", path, cause));
  std::vector<std::string> names;
  for (const auto& [name, inode] : state_->names) {
    if (State::parent_of(name) == path) names.push_back(name.substr(name.rfind('/') + 1));
  }
  return names;
}

rocketnet::Result<void> Disk::sync_folder(const std::string& path) {
  const std::lock_guard guard(state_->mutex);
  if (!state_->step()) return rocketnet::fail(storage::sync_error(path, EIO));
  if (state_->openings_left-- == 0)
    return rocketnet::fail(storage::file_error("open", path, EMFILE));
  if (state_->ignores_sync && state_->ignores_sync(path)) return {};
  std::erase_if(state_->renamings, [&](const State::Renaming& renaming) {
    if (renaming.folder() != path) return false;
    renaming.apply(state_->durable_names);
    return true;
  });
  return {};
}

rocketnet::Result<std::unique_ptr<storage::FolderLock>> Disk::lock(const std::string& path) {
  const std::lock_guard guard(state_->mutex);
  if (!state_->has_folder(path)) return rocketnet::fail(storage::file_error("open", path, ENOENT));
  if (!state_->locked.insert(path).second) return rocketnet::fail(storage::folder_in_use(path));
  return std::make_unique<Lock>(state_, path);
}

std::uint64_t Disk::boot_id() {
  const std::lock_guard guard(state_->mutex);
  return state_->boot + 1;
}

}  // namespace rocket::sim
