#include "streams/hls/ingest_playlist.h"

#include <fmt/core.h>

#include <algorithm>

namespace rs::internal {
namespace {

constexpr std::size_t kLeastShown = 3;  // A player starts three segments from the end.
constexpr const char* kIncompleteReason =
    "is finished, but the ingest node lacks some of its files. Either an upload failed, or they "
    "pass 4,096 segments or do not fit in max-ring and memory-budget";

}  // namespace

void IngestPlaylist::accept(Playlist playlist, std::string text, PlaylistLocation location,
                            Clock::time_point now) {
  if (advanced_at_ == Clock::time_point()) advanced_at_ = now;
  queue_.accept(std::move(playlist), std::move(text), std::move(location), now);
}

bool IngestPlaylist::advance(UploadStore& store, Clock::time_point now) {
  const auto seen = [this] { return std::tuple(sequence_, shown(), has_ended(), is_incomplete()); };
  const auto before = seen();
  std::vector<ReadyEntry> arrivals = queue_.take_ready(store, now);
  // A file of many ranges brings them all at once, and each must be listed at least once.
  const auto ranges = static_cast<std::size_t>(std::ranges::count_if(
      arrivals, [](const ReadyEntry& one) { return one.entry.range.has_value(); }));
  for (ReadyEntry& ready : arrivals) list(std::move(ready), now);
  const bool has_replaced = replace_placeholders(store);
  drop_lost(store, now);

  if (!arrivals.empty() && !queue_.is_recording()) {
    const std::size_t window = std::min(std::max(queue_.window(), ranges), window_limit_);
    hide_first(shown() - std::min(shown(), window), now);
  }
  if (!arrivals.empty()) {
    double seconds = 0;
    for (std::size_t i = hidden_; i < items_.size(); ++i) seconds += items_[i].entry.seconds;
    longest_seconds_ = std::max(longest_seconds_, seconds);
  }
  for (; hidden_ > 0 && now >= items_.front().expires_at; --hidden_) {
    const SharedUpload& segment = items_.front().files.front();
    if (items_.size() <= least_kept_ && !is_withdrawn_ && !(segment && segment->is_deleted)) break;
    items_.pop_front();
  }
  showed_end_ = has_ended() || (showed_end_ && queue_.is_waiting() && arrivals.empty());
  return has_replaced || seen() != before;
}

void IngestPlaylist::list(ReadyEntry ready, Clock::time_point now) {
  if (!sequence_) {
    sequence_ = ready.entry.number;
    discontinuity_sequence_ = queue_.header().discontinuity_sequence;
  }
  // Whoever saw the end has stopped, and a new viewer should not start with the old show.
  const bool is_new_show = ready.starts_run && (showed_end_ || queue_.is_recording());
  if (is_new_show || (!items_.empty() && !can_follow(items_.back().entry, ready.entry))) {
    hide_first(shown(), now);
  }
  if (ready.starts_run) {
    has_lost_segments_ = false;
    shows_whole_run_ = shown() == 0;
    if (shown() == 0) longest_seconds_ = 0;
  }
  attachments_.assign(ready.files.begin() + 1, ready.files.end());
  items_.push_back({std::move(ready)});
  advanced_at_ = now;
  is_withdrawn_ = false;
}

/// Replaces the placeholders of init segments and keys that have arrived after all.
bool IngestPlaylist::replace_placeholders(UploadStore& store) {
  bool has_replaced = false;
  const auto replace = [&](SharedUpload& file) {
    if (!file || !file->is_missing()) return;
    if (SharedUpload real = store.attachment(file->name, std::nullopt)) {
      real->is_listed = has_replaced = true;
      file = std::move(real);
    }
  };
  for (Item& item : items_) std::ranges::for_each(item.files, replace);
  std::ranges::for_each(attachments_, replace);
  return has_replaced;
}

/// Removes lost segments and all before them, since a playlist loses segments only at its start.
void IngestPlaylist::drop_lost(const UploadStore& store, Clock::time_point now) {
  std::size_t evicted_until = 0;
  std::size_t leaves_until = 0;
  for (std::size_t i = 0; i < items_.size(); ++i) {
    const SharedUpload& segment = items_[i].files.front();
    if (segment && segment->is_evicted) evicted_until = i + 1;
    if (segment && (segment->is_evicted || segment->is_deleted)) leaves_until = i + 1;
  }
  has_lost_segments_ |= evicted_until > hidden_;
  hide_first(leaves_until - std::min(leaves_until, hidden_), now);
  items_.erase(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(evicted_until));
  hidden_ -= evicted_until;
  // While room is short, half of what fits is listed, so that the other half can stay its time.
  if (evicted_until > 0) {
    window_limit_ = std::max(kLeastShown, (std::max<std::size_t>(items_.size(), 1) - 1) / 2);
  } else if (!store.segment_store().is_full()) {
    window_limit_ = kMaxPlaylistEntries;
  }
}

void IngestPlaylist::hide_first(std::size_t count, Clock::time_point now) {
  for (; count > 0; --count) {
    Item& item = items_[hidden_++];
    const std::chrono::duration<double> stay(item.entry.seconds + longest_seconds_);
    item.expires_at = now + std::chrono::ceil<Duration>(stay);
    discontinuity_sequence_ += item.entry.discontinuity ? 1 : 0;
    ++sequence_.value();
    shows_whole_run_ = false;
  }
}

void IngestPlaylist::withdraw(Clock::time_point now) {
  hide_first(shown(), now);
  queue_.clear();
  is_withdrawn_ = true;
}

void IngestPlaylist::drop_hidden() {
  items_.erase(items_.begin(),
               items_.begin() + static_cast<std::ptrdiff_t>(std::exchange(hidden_, 0)));
}

bool IngestPlaylist::is_incomplete() const {
  return queue_.is_incomplete() ||
         (queue_.is_recording() && has_ended() && !shows_whole_run_ && sequence_);
}

bool IngestPlaylist::is_offered() const {
  // A VOD playlist promises never to change, and so must wait until it is whole.
  const bool must_wait =
      queue_.is_recording() && queue_.header().type == PlaylistType::kVod && !has_ended();
  return is_incomplete() || (shown() > 0 && !must_wait);
}

void IngestPlaylist::append_to(std::string& index, std::string_view name) const {
  if (!is_offered()) return;
  if (is_incomplete())
    return append_file(index, {FileKind::kIncomplete, serial_, name, kIncompleteReason});
  PlaylistHeader header = queue_.header();
  header.sequence = sequence_.value();
  header.discontinuity_sequence = discontinuity_sequence_;
  header.has_ended = has_ended();
  if (header.type == PlaylistType::kVod && !queue_.is_recording())
    header.type = PlaylistType::kEvent;
  if (!shows_whole_run_) header.type = PlaylistType::kLive;

  IndexedFile file{FileKind::kMedia, serial_, name};
  std::vector<const PlaylistEntry*> entries;
  entries.reserve(shown());
  file.needs.reserve(shown());
  for (std::size_t i = hidden_; i < items_.size(); ++i) {
    entries.push_back(&items_[i].entry);
    for (const SharedUpload& need : items_[i].files) file.needs.push_back(need ? need->serial : 0);
  }
  const std::string text = write_playlist(header, entries);
  file.body = text;
  append_file(index, file);
}

std::string IngestPlaylist::warning(const UploadStore& store, Clock::time_point now) const {
  if (is_incomplete()) return kIncompleteReason;
  std::string file = queue_.overdue(store, now);
  for (const SharedUpload& attachment : attachments_) {
    if (file.empty() && attachment && attachment->is_missing()) file = attachment->name;
  }
  if (!file.empty()) {
    return fmt::format("names {}, which is not here; the encoder must upload it",
                       quote(file.substr(0, kMaxNameBytes)));
  }
  return has_lost_segments_
             ? "is cut down to the segments that fit; raise max-ring or memory-budget"
             : "";
}

std::size_t IngestPlaylist::expected_segments() const {
  if (is_withdrawn_) return 0;
  const bool slides = queue_.header().type == PlaylistType::kLive && !shows_whole_run_;
  return std::max(least_kept_, (slides ? 2 : 1) * queue_.window() + 1);
}

double IngestPlaylist::bits_per_second() const {
  double bits = 0;
  double seconds = 0;
  for (const Item& item : items_) {
    bits += 8 * static_cast<double>(item.bytes);
    seconds += item.entry.seconds;
  }
  return seconds >= 1e-3 ? bits / seconds : 0;
}

}  // namespace rs::internal
