#include "streams/hls/timeline.h"

#include <fmt/core.h>

#include <algorithm>

#include "streams/hls/names.h"

namespace rs::internal {
namespace {

/// Makes the URI `part` of `text` differ from that of any earlier file, which a cache may hold.
void add_version(std::string& text, std::string_view part, Serial serial) {
  const char joint = part.find('?') == std::string_view::npos ? '?' : '&';
  text.insert(static_cast<std::size_t>(part.data() - text.data()) + part.size(),
              fmt::format("{}{}={:x}", joint, kVersionArgument, serial));
}

}  // namespace

const Upload* Uploads::latest(std::string_view name) const {
  const auto found = whole.find(name);
  if (found == whole.end()) return nullptr;
  const auto [first, last] = under_way.equal_range(name);
  const auto is_newer = [&](const auto& other) { return other.second > found->second.begun; };
  return std::any_of(first, last, is_newer) ? nullptr : &found->second;
}

/// How long a segment may trail a playlist that names it, if its upload has not even begun.
Duration Timeline::grace() const {
  return std::chrono::seconds(std::max<std::uint64_t>(target_seconds_, 1));
}

void Timeline::accept(Playlist playlist, Clock::time_point now) {
  const bool was_overtaken = proposal_ && now - proposal_->came_at < grace() &&
                             playlist.sequence == proposal_->playlist.sequence &&
                             playlist.entries.size() < proposal_->playlist.entries.size();
  if (was_overtaken) return;
  proposal_ = {std::move(playlist), now};
}

bool Timeline::advance(const Uploads& uploads, Clock::time_point now, bool is_tight) {
  const auto seen = [this] {
    return std::tuple(shown_from_, first_number_ + listed_.size(), has_ended_);
  };
  const auto before = seen();
  if (proposal_) consider_proposal(uploads, now);
  list_arrivals(uploads, now);

  const auto is_gone = [&](const Item& item) {
    const auto is_held = [&](const std::string& file, Serial serial) {
      const auto found = uploads.whole.find(file);
      return serial == 0 || (found != uploads.whole.end() && found->second.serial == serial);
    };
    return !is_held(item.file, item.serial) || !is_held(item.map_file, item.map_serial) ||
           !is_held(item.key_file, item.key_serial);
  };
  forget(listed_.rend() - std::find_if(listed_.rbegin(), listed_.rend(), is_gone));
  forget(listed_.size() - std::min(listed_.size(), kept()));

  constexpr std::size_t kLeastShown = 3;  // A player starts three segments from the end.
  std::size_t shown = std::min(listed_.size(), window_);
  if (is_tight && shown > kLeastShown) shown = std::clamp(listed_.size() - 2, kLeastShown, shown);
  shown_from_ = std::max(shown_from_, first_number_ + listed_.size() - shown);

  const auto is_awaited = [&](const Item& item) {
    return now - item.named_at < grace() || uploads.under_way.contains(item.file);
  };
  has_ended_ = encoder_ended_ && std::ranges::none_of(waiting_, is_awaited);
  return seen() != before;
}

bool Timeline::retire() {
  const bool changes = !listed_.empty() || !has_ended_;
  forget(listed_.size());
  waiting_.clear();
  proposal_.reset();
  encoder_ended_ = has_ended_ = true;
  return changes;
}

std::string_view Timeline::overdue(const Uploads& uploads, Clock::time_point now) const {
  if (waiting_.empty() || now - waiting_.front().named_at < 2 * grace()) return {};
  for (const std::string* file : {&waiting_.front().map_file, &waiting_.front().file}) {
    if (!file->empty() && !uploads.whole.contains(*file) && !uploads.under_way.contains(*file)) {
      return *file;
    }
  }
  return {};
}

/// A playlist that names nothing new has either been overtaken, or comes from a restarted encoder
/// ahead of its first segment. So it is kept for a while, to see which.
void Timeline::consider_proposal(const Uploads& uploads, Clock::time_point now) {
  Playlist& playlist = proposal_->playlist;
  const std::uint64_t end = playlist.sequence + playlist.entries.size();
  for (std::uint64_t number = playlist.sequence; number < std::min(end, next_number_.value_or(0));
       ++number) {
    const Upload* const upload =
        uploads.latest(resolve(name_, playlist.entries[number - playlist.sequence].uri));
    // From the playlist's start, since this upload may have overtaken those before it.
    if (upload != nullptr && upload->begun > last_begun_) restart(playlist.sequence, upload->begun);
  }
  if (end < named_until_ || (end == named_until_ && (encoder_ended_ || !playlist.ended))) {
    if (now - proposal_->came_at > grace()) proposal_.reset();
    return;
  }

  if (!next_number_) {
    next_number_ = shown_from_ = first_number_ = playlist.sequence;
    discontinuities_ = playlist.discontinuity_sequence;
  }
  if (has_ended_ && end > named_until_)
    restart(std::max(named_until_, playlist.sequence), seam_.new_begun);
  header_ = std::move(playlist.header);
  target_seconds_ = std::max(target_seconds_, playlist.target_seconds);
  window_ = std::max(window_, playlist.entries.size());
  encoder_ended_ = playlist.ended;
  for (std::uint64_t number = std::max(named_until_, playlist.sequence); number < end; ++number) {
    Entry& entry = playlist.entries[number - playlist.sequence];
    const auto file_of = [&](std::string_view uri) {
      return uri.empty() ? "" : resolve(name_, uri);
    };
    Item item{.file = file_of(entry.uri),
              .map_file = file_of(uri_in(entry.map)),
              .key_file = file_of(uri_in(entry.keys)),
              .number = number,
              .named_at = now};
    item.entry = std::move(entry);
    map_file_ = item.map_file;
    key_file_ = item.key_file;
    waiting_.push_back(std::move(item));
    if (waiting_.size() > kMaxPlaylistEntries) waiting_.pop_front();
  }
  named_until_ = end;
  proposal_.reset();
}

void Timeline::restart(std::uint64_t number, std::uint64_t begun) {
  // Whoever saw the end has stopped, and a newcomer should not start with the old show.
  if (std::exchange(has_ended_, false)) forget(listed_.size());
  waiting_.clear();
  seam_ = {.old_until = next_number_.value_or(0), .old_begun = last_begun_, .new_begun = begun};
  next_number_ = named_until_ = number;
  has_restarted_ = is_broken_ = true;
}

const Upload* Timeline::arrived(const Item& item, const Uploads& uploads) const {
  const Upload* const upload = uploads.latest(item.file);
  if (upload == nullptr || seam_.is_old(item.number, upload->begun) || upload->is_attachment ||
      std::ranges::find(listed_, upload->serial, &Item::serial) != listed_.end()) {
    return nullptr;
  }
  return item.map_file.empty() || uploads.latest(item.map_file) != nullptr ? upload : nullptr;
}

void Timeline::list_arrivals(const Uploads& uploads, Clock::time_point now) {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    if (const Upload* const upload = arrived(*next, uploads)) {
      list(std::move(*next), *upload, uploads);
      next = waiting_.erase(waiting_.begin(), next + 1);
    } else if (now - next->named_at > (uploads.under_way.contains(next->file) ? 3 : 1) * grace()) {
      ++next;  // It is given up only if a later one has arrived.
    } else {
      return;
    }
  }
}

void Timeline::list(Item item, const Upload& upload, const Uploads& uploads) {
  Entry& entry = item.entry;
  const bool is_first = last_begun_ == 0;
  if (is_first) shown_from_ = first_number_ = item.number;
  if (std::exchange(is_broken_, false) || (!is_first && item.number != next_number_)) {
    entry.discontinuity = true;
  }
  // No tag ends an EXT-X-MAP, so what needs none cannot follow what does.
  if (entry.map.empty() && !listed_.empty() && !listed_.back().entry.map.empty()) {
    forget(listed_.size());
  }
  item.serial = upload.serial;
  item.bytes = upload.bytes;
  if (has_restarted_ || upload.replaced_another) add_version(entry.uri, entry.uri, upload.serial);
  if (!item.map_file.empty()) {
    const Upload& map = *uploads.latest(item.map_file);
    item.map_serial = map.serial;
    if (map.replaced_another) add_version(entry.map, uri_in(entry.map), map.serial);
  }
  if (const Upload* const key = uploads.latest(item.key_file)) {
    item.key_serial = key->serial;
    if (key->replaced_another) add_version(entry.keys, uri_in(entry.keys), key->serial);
  }
  // With no IV, a player takes the segment's number for one, and that may be about to change.
  if (item.number != first_number_ + listed_.size() && !item.key_file.empty() &&
      entry.keys.find("IV=") == std::string::npos) {
    entry.keys.insert(entry.keys.find('\n'), fmt::format(",IV=0x{:032x}", item.number));
  }
  next_number_ = item.number + 1;
  last_begun_ = std::max(last_begun_, upload.begun);
  listed_.push_back(std::move(item));
}

void Timeline::forget(std::size_t count) {
  for (; count > 0; --count, ++first_number_) {
    discontinuities_ += listed_.front().entry.discontinuity ? 1 : 0;
    listed_.pop_front();
  }
  shown_from_ = std::max(shown_from_, first_number_);
}

void Timeline::collect_needs(std::set<Serial>& segments, std::set<std::string>& attachments) const {
  attachments.insert({map_file_, key_file_});
  for (const auto* items : {&listed_, &waiting_}) {
    for (const Item& item : *items) {
      if (items == &listed_) segments.insert(item.serial);
      if (!item.map_file.empty()) attachments.insert(item.map_file);
      if (!item.key_file.empty()) attachments.insert(item.key_file);
    }
  }
}

void Timeline::append_to(std::string& index, Serial serial) const {
  if (is_empty()) return;
  Playlist playlist{header_, target_seconds_, shown_from_, discontinuities_, {}, has_ended_};
  IndexedFile file{FileKind::kMedia, serial, name_};
  std::uint64_t number = first_number_;
  for (const Item& item : listed_) {
    if (number++ < shown_from_) {
      playlist.discontinuity_sequence += item.entry.discontinuity ? 1 : 0;
    } else {
      playlist.entries.push_back(item.entry);
      file.needs.push_back(item.serial);
    }
  }
  const std::string text = playlist.text();
  file.body = text;
  append_file(index, file);
}

double Timeline::bits_per_second() const {
  double bits = 0;
  double seconds = 0;
  for (const Item& item : listed_) {
    bits += 8 * static_cast<double>(item.bytes);
    seconds += item.entry.seconds;
  }
  return seconds >= 1e-3 ? bits / seconds : 0;
}

}  // namespace rs::internal
