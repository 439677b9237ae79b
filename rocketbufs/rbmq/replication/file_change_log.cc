#include <coroutine>

#include "base/codec.h"
#include "rbmq/replication/change_log.h"
#include "rocketnet/poller.h"
#include "storage/journal.h"
#include "storage/replay.h"

// Each record of the journal is a length of 32 bits, and then a change or a snapshot.

namespace rbmq::internal::replication {
namespace {

namespace storage = rocketnet::storage;

constexpr storage::Content kMetadataContent{{'M', 'E', 'T', 'A'}, 1};

/// A journal needs a new segment after each start. This file is given up to make room for one on a
/// full disk, or else no topic could be deleted to make more.
constexpr std::string_view kBallastFile = "ballast";
constexpr std::uint64_t kBallastBytes = 256 * kKiB;

void write_record(std::byte* to, std::string_view text) {
  const auto length = static_cast<std::uint32_t>(text.size());
  to = rocketnet::internal::put_bytes(to, rocketnet::internal::encode(length));
  rocketnet::internal::put_bytes(to, rocketnet::bytes_of(text));
}

std::size_t record_bytes(std::string_view text) { return sizeof(std::uint32_t) + text.size(); }

class FileChangeLog final : public ChangeLog, private storage::SnapshotSource {
 public:
  FileChangeLog(Worker& worker, const ClusterState& state)
      : worker_(worker),
        state_(state),
        poller_(
            worker, [this] { return advance(); }, [this] { return idle_for(); }) {}

  Result<void> open(const storage::Folder& folder) {
    const Result<storage::JournalFiles> files = storage::list_journal(folder);
    if (!files) return fail(files.error());
    if (files->segments.empty() && files->snapshots.empty()) {
      Result<void> made = storage::Journal::create(folder, kMetadataContent, worker_.random_seed());
      if (!made) return made;
    }
    // On a disk that is full already, it stays as it is.
    folder_ = folder;
    auto ballast = folder.open_file(kBallastFile, storage::OpenMode::kUpdate);
    if (!ballast) ballast = folder.open_file(kBallastFile, storage::OpenMode::kCreate);
    if (ballast) std::ignore = (*ballast)->allocate(0, kBallastBytes);
    const storage::JournalOptions options{.content = kMetadataContent,
                                          .log = {.reserve_bytes = 128 * kKiB},
                                          .min_garbage_bytes = kMiB};
    return storage::replay(folder, kMetadataContent,
                           {.on_payload = [this](Bytes payload) { return load(payload); }})
        .and_then([&](const storage::JournalState& found) {
          return storage::Journal::open(worker_, folder, found, *this, options);
        })
        .map([this](std::unique_ptr<storage::Journal> journal) { journal_ = std::move(journal); });
  }

  Task<Result<News>> read(std::string /*cluster*/) override {
    News news;
    news.texts = std::exchange(found_, {});
    if (!last_.empty() && is_written()) news.texts.push_back(std::exchange(last_, {}));
    co_return news;
  }

  Task<Result<void>> append(std::string /*cluster*/, std::string change) override {
    if (last_.empty()) {
      last_ = std::move(change);
      write_record(journal_->append(record_bytes(last_), ++appended_), last_);
    }
    active_ = true;
    journal_->advance(worker_.now());
    const Settled settled{{}, &caller_};
    co_await settled;
    if (!is_written() && storage::is_disk_full(journal_->status().error()) && folder_) {
      std::ignore = std::exchange(folder_, std::nullopt)->remove(kBallastFile);
      patient_until_ = worker_.deadline_after(std::chrono::seconds(1));
      co_await settled;
    }
    co_return is_written() ? Result<void>() : journal_->status();
  }

  bool finish() override {
    journal_->close();
    active_ = closing_ = true;
    journal_->advance(worker_.now());
    return journal_->closed();
  }

  void close() override { caller_ = {}; }

 private:
  struct Settled : std::suspend_always {
    std::coroutine_handle<>* caller;
    void await_suspend(std::coroutine_handle<> handle) const { *caller = handle; }
  };

  Result<void> load(Bytes payload) {
    while (!payload.empty()) {
      const auto length = rocketnet::internal::take<std::uint32_t>(payload);
      if (!length || *length > payload.size()) return fail(Errc::kLost, "a record is cut short");
      found_.emplace_back(rocketnet::text_of(payload.first(*length)));
      payload = payload.subspan(*length);
    }
    return {};
  }

  [[nodiscard]] bool is_written() const { return journal_->acknowledged() == appended_; }
  /// A disk that is full may still have room in the journal's reserve, to delete a topic with.
  [[nodiscard]] bool is_settled() const {
    const Result<void>& status = journal_->status();
    return is_written() || (!status && worker_.now() >= patient_until_ &&
                            (journal_->stuck() || !storage::is_disk_full(status.error())));
  }

  std::size_t advance() {
    // A snapshot must wait until the state has had what was found.
    if (!active_ || !journal_ || !found_.empty()) return 0;
    journal_->advance(worker_.now());
    if (caller_ && is_settled()) {
      std::exchange(caller_, {}).resume();
      return 1;
    }
    active_ = closing_ || !is_written() || journal_->snapshot_pending() || !journal_->status() ||
              journal_->next_deadline() != Time::max();
    return 0;
  }

  [[nodiscard]] Duration idle_for() const {
    if (!active_ || !journal_ || !found_.empty()) return Duration::max();
    if (caller_ && is_settled()) return {};
    const Time due = journal_->next_deadline();
    const Time now = worker_.now();
    return due == Time::max() ? Duration::max() : std::max(due, now) - now;
  }

  [[nodiscard]] std::uint64_t snapshot_bytes() const override {
    return 64 * static_cast<std::uint64_t>(state_.loads().partitions);
  }
  std::uint64_t begin_snapshot() override { return 1; }
  bool continue_snapshot(storage::FrameBuffer& frame, std::size_t /*bytes*/) override {
    for (const std::string& text : {state_.snapshot(), last_}) {
      if (!text.empty()) write_record(frame.extend(record_bytes(text)), text);
    }
    return false;
  }

  Worker& worker_;
  const ClusterState& state_;
  std::optional<storage::Folder> folder_;  ///< Until its ballast has been removed.
  Time patient_until_{};
  std::vector<std::string> found_;
  std::string last_;  ///< A change that has been appended, and that the state has not had.
  std::uint64_t appended_ = 0;
  bool active_ = false;  ///< Otherwise a turn of the worker costs nothing here.
  bool closing_ = false;
  std::coroutine_handle<> caller_;
  std::unique_ptr<storage::Journal> journal_;
  rocketnet::Poller poller_;
};

}  // namespace

Result<std::unique_ptr<ChangeLog>> open_file_change_log(Worker& worker,
                                                        const rocketnet::storage::Folder& folder,
                                                        const ClusterState& state) {
  auto opened = std::make_unique<FileChangeLog>(worker, state);
  if (const Result<void> loaded = opened->open(folder); !loaded) return fail(loaded.error());
  return opened;
}

}  // namespace rbmq::internal::replication
