#include "streams/hls/entry_queue.h"

#include <algorithm>

namespace rs::internal {
namespace {

/// Corrects the last range, for which ffmpeg's `-hls_segment_size` gives the whole file's length.
SubRange corrected_last_range(const UploadStore& store, const std::string& name, SubRange range) {
  const Upload* const file = store.latest(name, SubRange{range.offset, 1}).whole;
  if (file != nullptr && file->offset.value_or(0) + file->bytes == range.bytes)
    range.bytes -= range.offset;
  return range;
}

}  // namespace

/// Returns how long a file may trail a playlist that names it, if its upload has not begun.
Duration EntryQueue::grace() const {
  return std::chrono::seconds(std::max<std::uint64_t>(header_.target_seconds, 1));
}

// Reading playlists

/// Derives the sequence number from the byte ranges, since with those ffmpeg gives a MEDIA-SEQUENCE
/// of 0 however far its window has moved.
void EntryQueue::renumber_ranges(Playlist& playlist) const {
  if (playlist.header.sequence != 0 || playlist.entries.empty() || named_ranges_.empty()) return;
  const auto number_of = [&](const PlaylistEntry& entry) -> std::optional<std::uint64_t> {
    const auto found = std::ranges::find_if(named_ranges_, [&](const NamedRange& named) {
      return named.range == entry.range && named.uri == entry.uri;
    });
    return found == named_ranges_.end() ? std::nullopt : std::optional(found->number);
  };
  const PlaylistEntry& first = playlist.entries.front();
  const NamedRange& newest = named_ranges_.back();
  const std::size_t last_index = playlist.entries.size() - 1;
  if (const auto number = number_of(first)) {
    playlist.header.sequence = *number;
  } else if (const auto last = number_of(playlist.entries.back()); last >= last_index) {
    playlist.header.sequence = last.value() - last_index;
  } else if (first.range && first.uri == newest.uri && first.range->offset >= newest.range.end()) {
    playlist.header.sequence = newest.number + (first.range->offset == newest.range.end() ? 1 : 2);
  }
}

void EntryQueue::accept(Playlist playlist, std::string text, PlaylistLocation location,
                        Clock::time_point now) {
  renumber_ranges(playlist);
  const bool was_overtaken =
      pending_playlist_ && now - pending_playlist_->arrived_at < grace() &&
      playlist.header.sequence == pending_playlist_->playlist.header.sequence &&
      playlist.entries.size() < pending_playlist_->playlist.entries.size();
  if (was_overtaken) return;
  location_ = std::move(location);
  pending_playlist_ = {std::move(playlist), std::move(text), now};
}

/// Whether the pending playlist came so soon after the last jump that it may have been overtaken.
bool EntryQueue::has_just_jumped() const {
  return jump_.from < jump_.until && pending_playlist_->arrived_at - jump_.at <= grace();
}

void EntryQueue::note_jump(std::uint64_t from, std::uint64_t until) {
  jump_ = {has_just_jumped() ? std::min(from, jump_.from) : from, until,
           pending_playlist_->arrived_at};
}

/// Detects a restart of the encoder: it names, under a number that it has used, a file that it has
/// uploaded since.
void EntryQueue::detect_restart(const Playlist& playlist, const UploadStore& store) {
  const std::uint64_t start = playlist.header.sequence;
  const std::uint64_t used_until = std::clamp(next_number_.value_or(0), start, playlist.end());
  const auto first_new = playlist.entries.begin() + static_cast<std::ptrdiff_t>(used_until - start);
  const bool carries_on = header_.has_ended
                              ? playlist.header.has_ended && playlist.end() == named_until_
                              : playlist.end() >= named_until_;
  for (auto entry = playlist.entries.begin(); entry != first_new; ++entry) {
    const ResolvedUri reference = resolve(location_, entry->uri);
    const std::string* const name = store.locate(reference);
    if (name == nullptr) continue;
    const UploadStore::Version version = store.latest(*name, entry->range);
    if (version.start_order <= last_start_order_ || (version.whole == nullptr && !entry->range))
      continue;
    // An upload may also be a retry, a late one, or meant for a later entry of the same name.
    const std::uint64_t number =
        start + static_cast<std::uint64_t>(entry - playlist.entries.begin());
    const bool is_new_name = version.whole != nullptr && !version.whole->is_versioned;
    if (is_new_name && has_just_jumped() && number >= jump_.from && number < jump_.until) continue;
    if (carries_on && ((version.whole != nullptr && version.whole->is_repeat) ||
                       std::ranges::count(skipped_, number) > 0 ||
                       std::ranges::count(first_new, playlist.entries.end(), entry->uri,
                                          &PlaylistEntry::uri) > 0)) {
      continue;
    }
    // It restarts at the playlist's start, since this upload may have overtaken those before it.
    return restart(start, version.start_order);
  }
}

void EntryQueue::restart(std::uint64_t number, std::uint64_t start_order) {
  waiting_.clear();
  skipped_.clear();
  note_jump(0, number);
  restart_point_ = {next_number_.value_or(0), last_start_order_, start_order};
  next_number_ = named_until_ = number;
  run_started_at_.reset();
  has_restarted_ = starts_run_ = true;
  interrupts_live_run_ = !std::exchange(header_.has_ended, false);
}

/// Applies the pending playlist. One that names nothing new was either overtaken, or comes from a
/// restarted encoder ahead of its first segment, so it is kept for a while to see which.
void EntryQueue::apply_pending_playlist(const UploadStore& store, Clock::time_point now) {
  Playlist& playlist = pending_playlist_->playlist;
  const std::uint64_t start = playlist.header.sequence;
  const std::uint64_t end = playlist.end();
  detect_restart(playlist, store);
  if (end < named_until_ ||
      (end == named_until_ && (header_.has_ended || !playlist.header.has_ended))) {
    if (now - pending_playlist_->arrived_at > grace()) pending_playlist_.reset();
    return;
  }
  // After its end, a playlist that still has the old entries is being appended to.
  if (header_.has_ended && start >= named_until_) restart(start, restart_point_.new_start_order);
  if (start > named_until_) note_jump(named_until_, start);
  // A window that still grows has dropped nothing, so no playlist of this run starts before it.
  if (start == jump_.until && start < named_until_ && end > named_until_) jump_ = {};
  if (!next_number_) next_number_ = start;
  if (!run_started_at_) {
    run_started_at_ = now;
    // With no type, it may also be the end of a live run whose other playlists were missed.
    const bool has_start = (start <= 1 || playlist.was_trimmed) && !interrupts_live_run_;
    is_recording_ =
        playlist.header.has_ended && (playlist.header.type != PlaylistType::kLive || has_start);
  }
  is_recording_ &= playlist.header.has_ended;
  was_trimmed_ = playlist.was_trimmed;
  playlist.header.target_seconds = std::max(playlist.header.target_seconds, header_.target_seconds);
  header_ = std::move(playlist.header);
  text_ = std::move(pending_playlist_->text);
  header_.date_ranges = with_public_urls(location_, header_.date_ranges);
  window_ = std::max(window_, playlist.entries.size());

  named_ranges_.clear();
  std::uint64_t number = start;
  for (PlaylistEntry& entry : playlist.entries) {
    entry.number = number++;
    if (entry.range) named_ranges_.push_back({entry.uri, *entry.range, entry.number});
    if (entry.number < named_until_) continue;
    ResolvedUri segment = resolve(location_, entry.uri);
    waiting_.push_back({std::move(entry), std::move(segment), now});
    if (waiting_.size() > kMaxPlaylistEntries) waiting_.pop_front();
  }
  named_until_ = end;
  pending_playlist_.reset();
}

// Waiting for files

bool EntryQueue::is_awaited(const PendingEntry& item, const UploadStore& store,
                            Clock::time_point now) const {
  const std::string* const name = store.locate(item.segment);
  const bool is_under_way = name != nullptr && store.is_under_way(*name);
  return now - item.named_at <= (is_under_way ? 3 : 1) * grace();
}

/// Whether a segment that has not come is another server's, such as an advertisement. It is not, if
/// uploaded segments are named under the same host.
bool EntryQueue::is_external(const PendingEntry& item, const UploadStore& store,
                             Clock::time_point now) const {
  if (!item.segment.is_foreign || is_awaited(item, store, now)) return false;
  const std::string_view host = host_of(item.segment.public_uri);
  const auto is_uploaded = [&](const PendingEntry& other) {
    return host_of(other.segment.public_uri) == host && store.locate(other.segment) != nullptr;
  };
  // The newest few will tell, and a recording may have thousands.
  const auto newest = waiting_.end() - std::min<std::ptrdiff_t>(std::ssize(waiting_), 16);
  return host.empty() || (host != base_host_ && std::none_of(newest, waiting_.end(), is_uploaded));
}

/// Adds the entry's init segment and keys. Returns false if one must be waited for.
bool EntryQueue::attach(const PendingEntry& item, bool is_uploaded, UploadStore& store,
                        Clock::time_point now, ReadyEntry& ready) const {
  bool is_complete = true;
  ready.entry.for_each_uri([&](UriRole role, std::string& uri) {
    if (role == UriRole::kSegment) return;
    const bool is_key = role == UriRole::kKey;
    const std::optional<SubRange> range = is_key ? std::nullopt : ready.entry.init->range;
    const ResolvedUri reference = resolve(location_, uri);
    const std::string* const name = store.locate(reference);
    SharedUpload file = name != nullptr ? store.attachment(*name, range) : nullptr;
    uri = reference.public_uri;
    if (name != nullptr && !range && store.is_under_way(*name) &&
        now - item.named_at <= 3 * grace()) {
      is_complete = false;
    } else if (file) {
      if (!reference.is_foreign || (is_key && reference.is_inside)) {
        uri = relative_uri(location_.file, *name);
      }
      if (!is_key) ready.entry.init->range.reset();
    } else if (is_key ? !reference.is_foreign && reference.is_inside
                      : !reference.files.empty() && (!reference.is_foreign || is_uploaded)) {
      // It was sent once, perhaps before this node started, and an edge may still have it.
      is_complete &=
          !range && now - run_started_at_.value() > grace() && (is_key || !is_recording_);
      if (!reference.is_foreign && !reference.is_inside)
        uri = relative_uri(location_.file, reference.files.back());
      file = store.placeholder(reference.files.back(),
                               is_key ? FileKind::kMissingKey : FileKind::kMissingInit);
    }
    ready.files.push_back(std::move(file));
  });
  return is_complete;
}

std::optional<ReadyEntry> EntryQueue::try_ready(const PendingEntry& item, UploadStore& store,
                                                Clock::time_point now) {
  const std::string* const name = item.entry.is_gap ? nullptr : store.locate(item.segment);
  if (name == nullptr && !item.entry.is_gap && !is_external(item, store, now)) return std::nullopt;
  std::optional<SubRange> range = item.entry.range;
  if (name != nullptr && range && header_.has_ended && item.entry.number + 1 == named_until_) {
    range = corrected_last_range(store, *name, *range);
  }
  // Attachments come first, since cutting a segment from a growing file drops what is before it.
  ReadyEntry ready{item.entry, {nullptr}, range ? range->bytes : 0};
  ready.entry.range = range;
  if (!attach(item, name != nullptr, store, now, ready)) return std::nullopt;
  SharedUpload& file = ready.files.front();
  if (name != nullptr) {
    const UploadStore::Version version = store.latest(*name, range);
    if (restart_point_.is_old(item.entry.number, version.start_order)) return std::nullopt;
    file = store.segment(version, range, header_.has_only_iframes);
    if (!file || file->is_superseded || (file->kind == FileKind::kAttachment && !file->is_listed)) {
      return std::nullopt;
    }
    // The encoder may be about to replace a file that it names again, or may be playing it twice.
    if (!range && file->is_listed && file->start_order <= last_start_order_ &&
        is_awaited(item, store, now)) {
      return std::nullopt;
    }
  }

  PlaylistEntry& entry = ready.entry;
  entry.tags = with_public_urls(location_, entry.tags);
  entry.uri = file && !item.segment.is_foreign ? relative_uri(location_.file, *name)
                                               : item.segment.public_uri;
  if (!file) return ready;
  if (item.segment.is_foreign) base_host_ = host_of(entry.uri);
  if (!range) ready.bytes = file->bytes;
  // A piece is served as a file of its own. It keeps a range even if that is all of it, since
  // ffmpeg stumbles over a playlist that has entries both with one and without.
  if (range) entry.range->offset -= file->offset.value_or(0);
  return ready;
}

void EntryQueue::record_taken(ReadyEntry& ready) {
  constexpr std::size_t kMaxSkipped = 64;
  PlaylistEntry& entry = ready.entry;
  ready.starts_run = std::exchange(starts_run_, false);
  if (std::exchange(has_taken_any_, true)) {
    entry.discontinuity |= ready.starts_run || entry.number != next_number_;
  }
  if (const SharedUpload& segment = ready.files.front()) {
    // The earlier run may have used the name, and the store may have forgotten that.
    segment->is_versioned |= has_restarted_ && !segment->is_listed;
    last_start_order_ = std::max(last_start_order_, segment->start_order);
  }
  for (const SharedUpload& file : ready.files) {
    if (file) file->is_listed = true;
  }
  const std::uint64_t gap = entry.number - std::min(entry.number, next_number_.value());
  for (std::uint64_t back = std::min<std::uint64_t>(gap, kMaxSkipped); back > 0; --back) {
    skipped_.push_back(entry.number - back);
    if (skipped_.size() > kMaxSkipped) skipped_.pop_front();
  }
  next_number_ = entry.number + 1;
}

std::vector<ReadyEntry> EntryQueue::take_ready(UploadStore& store, Clock::time_point now) {
  if (pending_playlist_) apply_pending_playlist(store, now);
  std::vector<ReadyEntry> taken;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    if (auto ready = try_ready(*next, store, now)) {
      record_taken(taken.emplace_back(std::move(*ready)));
      next = waiting_.erase(waiting_.begin(), next + 1);
    } else if (is_recording_ || is_awaited(*next, store, now)) {
      break;
    } else {
      ++next;  // It is skipped only if a later one has arrived.
    }
  }
  if (header_.has_ended) {
    const auto may_come = [&](const PendingEntry& item) {
      const std::string* const name = store.locate(item.segment);
      return now - item.named_at <= grace() || (name != nullptr && store.is_under_way(*name));
    };
    has_ended_ = std::ranges::none_of(waiting_, may_come);
  }
  has_ended_ &= header_.has_ended;
  is_incomplete_ = is_recording_ && (was_trimmed_ || (has_ended_ && !waiting_.empty()));
  return taken;
}

void EntryQueue::clear() {
  waiting_.clear();
  pending_playlist_.reset();
  is_recording_ = is_incomplete_ = false;
}

std::string EntryQueue::overdue(const UploadStore& store, Clock::time_point now) const {
  if (waiting_.empty() || now - waiting_.front().named_at < 2 * grace()) return {};
  const PendingEntry& item = waiting_.front();
  if (store.locate(item.segment) == nullptr) return item.segment.public_uri;
  const ResolvedUri init =
      item.entry.init ? resolve(location_, item.entry.init->uri) : ResolvedUri();
  return store.locate(init) == nullptr ? init.public_uri : "";
}

}  // namespace rs::internal
