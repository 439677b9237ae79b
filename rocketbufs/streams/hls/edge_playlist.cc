#include "streams/hls/edge_playlist.h"

#include <fmt/core.h>

#include <algorithm>

#include "streams/hls/paths.h"

namespace rs::internal {
namespace {

std::uint64_t discontinuities_before(const Playlist& playlist, std::size_t index) {
  const auto entries = std::span(playlist.entries).first(index);
  return playlist.header.discontinuity_sequence +
         static_cast<std::uint64_t>(
             std::ranges::count(entries, true, &PlaylistEntry::discontinuity));
}

void add_version(std::string& uri, Serial serial) {
  uri.resize(std::min(uri.size(), uri.find('#')));
  const char joint = uri.find('?') == std::string::npos ? '?' : '&';
  uri += fmt::format("{}{}={:x}", joint, kVersionArgument, serial);
}

}  // namespace

EdgePlaylist::RenderedText EdgePlaylist::serve(const IndexedFile& offered, const StreamIndex& index,
                                               std::uint64_t revision, EdgeFiles& files) {
  if (read_at_ != std::pair(offered.serial, revision)) {
    read_at_ = {offered.serial, revision};
    is_incomplete_ = false;
    if (auto source = read(offered, index, files)) update(*source, files);
    text_ = {};
  }
  const auto is_gone = [&](const Item& item) {
    return item.segment != 0 && !files.intact(item.segment);
  };
  if (const auto gone = items_.rend() - std::find_if(items_.rbegin(), items_.rend(), is_gone);
      gone > 0) {
    is_incomplete_ |= header_.type == PlaylistType::kVod;
    drop_first(static_cast<std::size_t>(gone));
    text_ = {};
  }
  if (is_incomplete_) return {.is_incomplete = true};
  if (!text_.text && !items_.empty()) {
    std::vector<const PlaylistEntry*> entries;
    entries.reserve(items_.size());
    for (const Item& item : items_) entries.push_back(&item.entry);
    text_.text = std::make_shared<const std::string>(write_playlist(header_, entries));
    text_.hash = std::hash<std::string>()(*text_.text);
  }
  return text_;
}

/// Parses a source's playlist, and finds the last unbroken run of entries whose files are here.
std::optional<EdgePlaylist::SourcePlaylist> EdgePlaylist::read(const IndexedFile& offered,
                                                               const StreamIndex& index,
                                                               EdgeFiles& files) {
  auto playlist = parse_playlist(offered.body);
  if (!playlist) return std::nullopt;
  SourcePlaylist source{offered.serial, std::move(*playlist)};
  const auto is_here = [&](Serial need) {
    if (need == 0 || files.intact(need)) return true;
    // A key that was never uploaded may be served by a proxy in front of the edge.
    const IndexedFile* const file = index.find(need);
    return file != nullptr && file->kind == FileKind::kMissingKey;
  };
  std::span<const Serial> rest = offered.needs;
  for (PlaylistEntry& entry : source.playlist.entries) {
    std::size_t count = 0;
    entry.for_each_uri([&](UriRole /*role*/, const std::string& /*uri*/) { ++count; });
    if (count > rest.size()) return std::nullopt;
    const std::size_t position = source.needs.size();
    if (std::ranges::all_of(source.needs.emplace_back(rest.first(count)), is_here)) {
      if (source.last != position) source.first = position;
      source.last = position + 1;
    }
    rest = rest.subspan(count);
  }
  return source;
}

void EdgePlaylist::update(SourcePlaylist& source, EdgeFiles& files) {
  const PlaylistHeader& theirs = source.playlist.header;
  const std::size_t count = source.playlist.entries.size();
  const bool is_new = source.serial != source_playlist_;
  // The end of a playlist without its start is of use only to those who were watching it live.
  const bool was_watched = !is_new && next_source_number_ >= theirs.sequence + source.first;
  is_incomplete_ = theirs.type == PlaylistType::kVod
                       ? source.last - source.first < count
                       : theirs.has_ended && source.first > 0 && !was_watched;
  if (is_incomplete_ || source.first == source.last) return;
  if (is_new) {
    switch_to(source, files);
  } else if (!skip_missing(source, files)) {
    read_at_.reset();
    return;
  }
  while (next_source_number_ < theirs.sequence + source.last) {
    append(source, next_source_number_ - theirs.sequence, files);
  }

  const auto has_left = [&](const Item& item) {
    return item.playlist == source.serial && item.source_number < theirs.sequence;
  };
  drop_first(static_cast<std::size_t>(items_.rend() -
                                      std::find_if(items_.rbegin(), items_.rend(), has_left)));
  drop_first(items_.size() - std::min(items_.size(), std::max(window_, count)));

  const bool has_earlier_items = !items_.empty() && items_.front().playlist != source.serial;
  if (!has_earlier_items) window_ = 0;
  const bool starts_alike =
      !has_earlier_items && !items_.empty() && items_.front().source_number == theirs.sequence;
  header_ = {.version = std::max(theirs.version, has_earlier_items ? header_.version : 0),
             .tags = theirs.tags,
             .date_ranges = theirs.date_ranges,
             .type = starts_alike ? theirs.type : PlaylistType::kLive,
             .target_seconds = std::max(theirs.target_seconds, header_.target_seconds),
             .sequence = header_.sequence,
             .discontinuity_sequence = header_.discontinuity_sequence,
             .has_ended = theirs.has_ended && next_source_number_ >= source.playlist.end()};
}

/// Skips entries that left the source's playlist unseen, or whose segments this edge missed,
/// keeping the source's numbers. Returns false to wait for a segment that may still be on its way.
bool EdgePlaylist::skip_missing(const SourcePlaylist& source, const EdgeFiles& files) {
  constexpr std::chrono::seconds kOvertakenFor{1};  // Chunks in two rings come in either order.
  const std::uint64_t number = source.playlist.header.sequence + source.first;
  if (number <= next_source_number_) return true;
  const EdgeFiles::File* const later = files.file(source.needs[source.first].front());
  if (source.first > 0 && next_source_number_ >= source.playlist.header.sequence &&
      later != nullptr && Clock::now() - later->arrived_at < kOvertakenFor) {
    return false;
  }
  drop_first(items_.size());
  header_.sequence += number - std::exchange(next_source_number_, number);
  const std::uint64_t before =
      std::max(source_discontinuities_, discontinuities_before(source.playlist, source.first));
  header_.discontinuity_sequence += before - std::exchange(source_discontinuities_, before);
  return true;
}

/// Finds our position in a new source, which may lag a little, if one encoder feeds both.
bool EdgePlaylist::find_continuation(const SourcePlaylist& source, EdgeFiles& files) {
  constexpr std::size_t kMaxBehind = 2;
  for (std::size_t behind = 0; behind <= kMaxBehind && behind < items_.size(); ++behind) {
    const Item& ours = items_[items_.size() - 1 - behind];
    const std::size_t earliest = behind == 0 ? source.first : source.last - 1;
    for (std::size_t i = source.last; i-- > earliest;) {
      if (source.playlist.entries[i].range != ours.entry.range) continue;
      const auto similarity = files.compare(ours.segment, source.needs[i].front());
      if (similarity == EdgeFiles::Similarity::kNone) continue;
      // If our segment is gone and none follows it yet, a repeat is better than no playlist.
      if (i + 1 == source.last && !files.intact(ours.segment)) return false;
      owes_discontinuity_ = similarity != EdgeFiles::Similarity::kSameBytes;
      next_source_number_ = source.playlist.header.sequence + i + 1 + behind;
      source_discontinuities_ = discontinuities_before(source.playlist, i + 1);
      return true;
    }
  }
  return false;
}

void EdgePlaylist::switch_to(SourcePlaylist& source, EdgeFiles& files) {
  const PlaylistHeader& theirs = source.playlist.header;
  const bool is_first = std::exchange(source_playlist_, source.serial) == 0;
  window_ = items_.size();
  if (find_continuation(source, files)) return;

  while (!items_.empty() && items_.front().segment != 0 &&
         files.file(items_.front().segment) == nullptr) {
    drop_first(1);
  }
  std::size_t start = source.first;
  if (is_first || header_.has_ended || theirs.type == PlaylistType::kVod) {
    drop_first(items_.size());
    header_.target_seconds = 0;
  } else {
    // Segments that arrived while the old source was working have been played already, from it.
    const auto was_covered = [&](std::size_t i) {
      const EdgeFiles::File* const file = files.file(source.needs[i].front());
      return file == nullptr || file->arrived_at <= last_arrived_at_;
    };
    while (start + 1 < source.last && was_covered(start)) ++start;
  }
  next_source_number_ = theirs.sequence + start;
  source_discontinuities_ = discontinuities_before(source.playlist, start);
  if (items_.empty()) {
    header_.sequence = std::max(header_.sequence, next_source_number_);
    header_.discontinuity_sequence =
        std::max(header_.discontinuity_sequence, source_discontinuities_);
  }
  owes_discontinuity_ = !is_first;
}

void EdgePlaylist::append(SourcePlaylist& source, std::size_t index, EdgeFiles& files) {
  Item item{source.playlist.entries[index], source.needs[index].front(), source.serial,
            next_source_number_++};
  auto need = source.needs[index].begin();
  item.entry.for_each_uri([&](UriRole /*role*/, std::string& uri) {
    if (!files.bind_name(*need)) add_version(uri, *need);
    ++need;
  });
  if (!items_.empty() && !can_follow(items_.back().entry, item.entry)) drop_first(items_.size());
  if (const EdgeFiles::File* const file = files.file(item.segment))
    last_arrived_at_ = file->arrived_at;
  source_discontinuities_ += item.entry.discontinuity ? 1 : 0;
  item.entry.discontinuity |= std::exchange(owes_discontinuity_, false);
  items_.push_back(std::move(item));
}

void EdgePlaylist::drop_first(std::size_t count) {
  for (; count > 0; --count, items_.pop_front()) {
    ++header_.sequence;
    header_.discontinuity_sequence += items_.front().entry.discontinuity ? 1 : 0;
    header_.type = PlaylistType::kLive;
  }
}

}  // namespace rs::internal
