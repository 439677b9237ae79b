#pragma once

#include "rbmq/log/flusher.h"

namespace rbmq::internal::log {

/// Moves the logs' start markers, and deletes the files that they no longer need. A marker is only
/// a name, so all this works on a full disk. It belongs to the worker.
class Janitor {
 public:
  /// Throws `std::system_error`.
  Janitor(Worker& worker, SegmentFiles& files, Flusher& flusher);

  [[nodiscard]] bool idle() const { return thread_.idle() && next_.empty(); }

  /// Makes `marker` durable, and then removes the one that it replaces.
  void set_marker(const FileName& marker, const std::optional<FileName>& replaced);
  /// Removes them once every marker so far is durable.
  void remove(const std::vector<SegmentFilePtr>& files);
  /// The same, but also waits for the next commit, unless the disk is full.
  void remove_after_commit(const std::vector<SegmentFilePtr>& files);
  /// Cuts off what lies after `end`, so that a start without the journal cannot take it for
  /// records.
  void shorten(SegmentFilePtr file, const Place& end) {
    next_.shortened.push_back({std::move(file), {}, {}, end});
  }
  /// Calls `done` once every marker so far is durable, unless the disk has failed.
  void then(std::function<void()> done) { next_.waiters.push_back(std::move(done)); }
  void close_files() { next_.closes_files = true; }

  /// Takes a marker that only voids earlier generations. It is removed once a checkpoint has
  /// cleared those from the journal.
  void retire(const FileName& marker);
  void checkpoint_began();
  void checkpoint_ended();

  std::size_t poll();
  /// When `poll` is due, though nothing wakes the worker.
  [[nodiscard]] Time due() const;

 private:
  struct Chores {
    [[nodiscard]] bool empty() const {
      return made.empty() && replaced.empty() && doomed.empty() && shortened.empty() &&
             waiters.empty() && !closes_files;
    }

    std::vector<FileName> made;
    std::vector<FileName> replaced;
    std::vector<SegmentFilePtr> doomed;
    std::vector<Extent> shortened;
    std::vector<std::function<void()>> waiters;
    bool closes_files = false;
  };

  [[nodiscard]] bool may_start() const;
  [[nodiscard]] Result<void> run(const Chores& chores) const;
  void finish(Chores& chores, const Result<void>& done);

  Worker& worker_;
  SegmentFiles& files_;
  Flusher& flusher_;
  Chores next_;
  Time not_before_{};
  std::map<std::uint64_t, std::vector<SegmentFilePtr>> held_;
  std::uint64_t next_ticket_ = 0;
  std::vector<FileName> retired_;
  std::size_t covered_ = 0;  ///< How many of those the present checkpoint makes needless.
  JobQueue thread_;
};

}  // namespace rbmq::internal::log
