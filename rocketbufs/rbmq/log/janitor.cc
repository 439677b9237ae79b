#include "rbmq/log/janitor.h"

#include <algorithm>

namespace rbmq::internal::log {
namespace {

/// The journal may still hold copies of what was deleted.
constexpr Duration kCheckpointAfterDeletion = std::chrono::seconds(5);

template <class T>
void append_all(std::vector<T>& to, const std::vector<T>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

}  // namespace

Janitor::Janitor(Worker& worker, SegmentFiles& files, Flusher& flusher)
    : worker_(worker), files_(files), flusher_(flusher), thread_(worker, "rbmq-delete") {}

void Janitor::set_marker(const FileName& marker, const std::optional<FileName>& replaced) {
  next_.made.push_back(marker);
  if (replaced) next_.replaced.push_back(*replaced);
}

void Janitor::remove(const std::vector<SegmentFilePtr>& files) {
  append_all(next_.doomed, files);
  if (!files.empty()) flusher_.checkpoint_within(kCheckpointAfterDeletion);
}

void Janitor::remove_after_commit(const std::vector<SegmentFilePtr>& files) {
  held_.emplace(next_ticket_, files);
  flusher_.commit_then([this, ticket = next_ticket_++] {
    if (const auto held = held_.extract(ticket)) remove(held.mapped());
  });
}

void Janitor::retire(const FileName& marker) {
  retired_.push_back(marker);
  flusher_.checkpoint_within(kCheckpointAfterDeletion);
}

void Janitor::checkpoint_began() { covered_ = retired_.size(); }

void Janitor::checkpoint_ended() {
  const auto end = retired_.begin() + static_cast<std::ptrdiff_t>(std::exchange(covered_, 0));
  next_.replaced.insert(next_.replaced.end(), retired_.begin(), end);
  retired_.erase(retired_.begin(), end);
}

bool Janitor::may_start() const {
  return thread_.idle() && !flusher_.has_failed() &&
         (!next_.empty() || (flusher_.is_full() && !held_.empty()));
}

std::size_t Janitor::poll() {
  const std::size_t events = thread_.poll();
  if (!may_start() || worker_.now() < not_before_) return events;
  if (flusher_.is_full()) {
    for (const auto& [ticket, files] : std::exchange(held_, {})) remove(files);
  }
  const auto chores = std::make_shared<Chores>(std::exchange(next_, {}));
  thread_.add([this, chores] { return run(*chores); },
              [this, chores](const Result<void>& done) { finish(*chores, done); });
  return events + 1;
}

Time Janitor::due() const { return may_start() ? not_before_ : thread_.due(); }

Result<void> Janitor::run(const Chores& chores) const {
  Result<void> marked;
  for (const FileName& marker : chores.made) {
    if (marked) marked = files_.make_empty_file(marker.text());
  }
  if (marked && !chores.made.empty()) marked = files_.sync_folder();
  // If there is no room even for a name, only deleting can make some. A crash before the marker
  // follows then passes for damage.
  if (!marked && !storage::is_disk_full(marked.error())) return marked;
  for (const SegmentFilePtr& file : chores.doomed) {
    if (Result<void> removed = files_.remove(*file); !removed) return removed;
  }
  for (const Extent& kept : chores.shortened) {
    if (marked) marked = files_.shorten(*kept.file, kept.end.position);
  }
  // A retired marker must outlast the files that it voids.
  const auto is_retired = [](const FileName& marker) { return marker.id.base == 0; };
  if (marked && std::ranges::any_of(chores.replaced, is_retired)) marked = files_.sync_folder();
  for (const FileName& marker : chores.replaced) {
    if (marked) marked = files_.folder().remove(marker.text());
  }
  if (chores.closes_files) files_.close_all();
  return marked;
}

void Janitor::finish(Chores& chores, const Result<void>& done) {
  if (!done) {
    not_before_ = worker_.deadline_after(std::chrono::milliseconds(250));
    append_all(chores.made, next_.made);
    append_all(chores.replaced, next_.replaced);
    append_all(chores.doomed, next_.doomed);
    append_all(chores.shortened, next_.shortened);
    append_all(chores.waiters, next_.waiters);
    next_ = std::move(chores);
    return flusher_.report(done.error());
  }
  for (const FileName& marker : chores.made) {
    if (marker.id.base == 0) retire(marker);
  }
  for (const std::function<void()>& waiter : chores.waiters) waiter();
}

}  // namespace rbmq::internal::log
