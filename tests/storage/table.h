#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/codec.h"
#include "sim/disk.h"
#include "sim/timeline.h"
#include "storage/journal.h"

// A small user of a journal, for the tests of storage.

namespace rocket::test {

using namespace std::chrono_literals;
using namespace rocketnet::storage;  // NOLINT(google-build-using-namespace)
using rocketnet::Bytes;
using rocketnet::Duration;
using rocketnet::Errc;
using rocketnet::must;
using rocketnet::Result;

inline constexpr Content kTableContent{{'T', 'E', 'S', 'T'}, 1};

using Rows = std::map<std::uint32_t, std::string>;

/// Files so small that a few dozen writes go through several segments and snapshots.
inline JournalOptions tiny_journal() {
  return {.content = kTableContent,
          .log = {.segment_bytes = 3000, .reserve_bytes = 2048},
          .min_garbage_bytes = 5000,
          .slice_bytes = 64,
          .snapshot_bytes_per_second = 100'000};
}

/// Numbered rows of text. An empty one is absent.
class Table final : public SnapshotSource {
 public:
  /// Makes the journal first if the folder has no file of one.
  [[nodiscard]] static Result<std::unique_ptr<Table>> open(rocketnet::Worker& worker,
                                                           FileSystem& disk,
                                                           const std::string& path,
                                                           const JournalOptions& options) {
    const Result<Folder> folder = Folder::create(disk, path);
    if (!folder) return fail(folder.error());
    const Result<JournalFiles> files = list_journal(*folder);
    if (!files) return fail(files.error());
    if (files->segments.empty() && files->snapshots.empty()) {
      const Result<void> made = Journal::create(*folder, options.content, worker.random_seed());
      if (!made) return fail(made.error());
    }
    auto table = std::make_unique<Table>();
    const Result<JournalState> state =
        replay(*folder, options.content, {[&](Bytes bytes) { return apply(bytes, table->rows); }});
    if (!state) return fail(state.error());
    auto opened = Journal::open(worker, *folder, *state, *table, options);
    if (!opened) return fail(opened.error());
    table->journal = std::move(*opened);
    return table;
  }

  static Result<void> apply(Bytes payload, Rows& rows) {
    for (Head head; rocketnet::internal::take_into(payload, head);) {
      rows[head.row] = rocketnet::text_of(payload.first(head.bytes));
      if (head.bytes == 0) rows.erase(head.row);
      payload = payload.subspan(head.bytes);
    }
    return {};
  }

  void set(std::uint32_t row, const std::string& text) {
    rows[row] = text;
    if (text.empty()) rows.erase(row);
    write_row(journal->append(sizeof(Head) + text.size(), ++sequence), row, text);
  }

  Rows rows;
  std::uint64_t sequence = 0;
  std::unique_ptr<Journal> journal;

 private:
  struct Head {
    std::uint32_t row = 0;
    std::uint32_t bytes = 0;
  };

  static void write_row(std::byte* to, std::uint32_t row, const std::string& text) {
    using rocketnet::internal::put_bytes;
    const Head head{row, static_cast<std::uint32_t>(text.size())};
    put_bytes(put_bytes(to, rocketnet::internal::encode(head)), rocketnet::bytes_of(text));
  }

  [[nodiscard]] std::uint64_t snapshot_bytes() const override {
    std::uint64_t bytes = 0;
    for (const auto& [row, text] : rows) bytes += sizeof(Head) + text.size();
    return bytes;
  }
  std::uint64_t begin_snapshot() override {
    cursor_ = 0;
    return rows.size();
  }
  bool continue_snapshot(FrameBuffer& frame, std::size_t /*bytes*/) override {
    const auto next = rows.lower_bound(cursor_);
    if (next == rows.end()) return false;
    write_row(frame.extend(sizeof(Head) + next->second.size()), next->first, next->second);
    cursor_ = next->first + 1;
    return true;
  }

  std::uint32_t cursor_ = 0;
};

/// A table on a simulated disk, in simulated time.
struct SimulatedTable {
  explicit SimulatedTable(std::uint64_t seed = 1) : disk(seed), clock(now, seed) {}

  [[nodiscard]] Result<void> open() {
    table.reset();
    return Table::open(worker, disk, "/data/table", options).map([this](auto opened) {
      table = std::move(opened);
    });
  }
  [[nodiscard]] Journal& journal() const { return *table->journal; }
  /// Advances only when the journal asks for it, which checks its deadlines too.
  template <class Condition>
  [[nodiscard]] bool run_until(Condition done, Duration timeout = 60s) {
    const Time deadline = now + timeout;
    for (journal().advance(now); !done(); journal().advance(now)) {
      if (now >= deadline) return false;
      now = std::min(std::max(journal().next_deadline(), now + 1us), deadline);
    }
    return true;
  }
  [[nodiscard]] bool set(std::uint32_t row, const std::string& text) {
    table->set(row, text);
    return run_until([this] { return journal().acknowledged() == table->sequence; });
  }
  [[nodiscard]] Result<void> close() {
    journal().close();
    if (!run_until([this] { return journal().closed(); })) {
      return rocketnet::fail(Errc::kTimeout, "the journal does not close");
    }
    Result<void> outcome = journal().close_outcome();
    table.reset();
    return outcome;
  }

  sim::Disk disk;
  Time now = Time() + 1h;
  sim::ManualClock clock;
  rocketnet::Worker worker{clock.worker_options()};
  JournalOptions options = tiny_journal();
  std::unique_ptr<Table> table;
};

}  // namespace rocket::test
