#include "streams/hls/edge_playlist.h"

#include <fmt/core.h>

#include <algorithm>

#include "streams/hls/names.h"

namespace rs::internal {
namespace {

std::uint64_t discontinuities_before(const Playlist& playlist, std::size_t index) {
  const auto entries = std::span(playlist.entries).first(index);
  return playlist.header.discontinuity_sequence +
         static_cast<std::uint64_t>(std::ranges::count(entries, true, &Entry::discontinuity));
}

void add_version(std::string& uri, Serial serial) {
  uri.resize(std::min(uri.size(), uri.find('#')));
  const char joint = uri.find('?') == std::string::npos ? '?' : '&';
  uri += fmt::format("{}{}={:x}", joint, kVersionArgument, serial);
}

}  // namespace

EdgePlaylist::Text EdgePlaylist::serve(const IndexedFile& offered, const Index& index,
                                       std::uint64_t revision, EdgeFiles& files) {
  if (read_at_ != std::pair(offered.serial, revision)) {
    read_at_ = {offered.serial, revision};
    is_incomplete_ = false;
    if (auto offer = read(offered, index, files)) update(*offer, files);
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
    std::vector<const Entry*> entries;
    entries.reserve(items_.size());
    for (const Item& item : items_) entries.push_back(&item.entry);
    text_.text = std::make_shared<const std::string>(write_playlist(header_, entries));
    text_.hash = std::hash<std::string>()(*text_.text);
  }
  return text_;
}

/// What can be played is the last unbroken run of entries whose files are here.
std::optional<EdgePlaylist::Offer> EdgePlaylist::read(const IndexedFile& offered,
                                                      const Index& index, EdgeFiles& files) {
  auto playlist = parse_playlist(offered.body);
  if (!playlist) return std::nullopt;
  Offer offer{offered.serial, std::move(*playlist)};
  const auto is_here = [&](Serial need) {
    if (need == 0 || files.intact(need)) return true;
    // A key that was never uploaded may be served by a proxy in front of the edge.
    const IndexedFile* const file = index.find(need);
    return file != nullptr && file->kind == FileKind::kMissingKey;
  };
  std::span<const Serial> rest = offered.needs;
  for (Entry& entry : offer.playlist.entries) {
    std::size_t count = 0;
    entry.for_each_uri([&](UriRole /*role*/, const std::string& /*uri*/) { ++count; });
    if (count > rest.size()) return std::nullopt;
    const std::size_t position = offer.needs.size();
    if (std::ranges::all_of(offer.needs.emplace_back(rest.first(count)), is_here)) {
      if (offer.last != position) offer.first = position;
      offer.last = position + 1;
    }
    rest = rest.subspan(count);
  }
  return offer;
}

void EdgePlaylist::update(Offer& offer, EdgeFiles& files) {
  const PlaylistHeader& theirs = offer.playlist.header;
  const std::size_t count = offer.playlist.entries.size();
  const bool is_new = offer.serial != source_playlist_;
  // Only those who have watched it live are served by the end of a playlist without its start.
  const bool was_watched = !is_new && next_source_number_ >= theirs.sequence + offer.first;
  is_incomplete_ = theirs.type == PlaylistType::kVod
                       ? offer.last - offer.first < count
                       : theirs.has_ended && offer.first > 0 && !was_watched;
  if (is_incomplete_ || offer.first == offer.last) return;
  if (is_new) {
    switch_to(offer, files);
  } else if (!skip_missing(offer, files)) {
    read_at_.reset();
    return;
  }
  while (next_source_number_ < theirs.sequence + offer.last) {
    append(offer, next_source_number_ - theirs.sequence, files);
  }

  const auto has_left = [&](const Item& item) {
    return item.playlist == offer.serial && item.source_number < theirs.sequence;
  };
  drop_first(static_cast<std::size_t>(items_.rend() -
                                      std::find_if(items_.rbegin(), items_.rend(), has_left)));
  drop_first(items_.size() - std::min(items_.size(), std::max(window_, count)));

  const bool has_earlier_items = !items_.empty() && items_.front().playlist != offer.serial;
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
             .has_ended = theirs.has_ended && next_source_number_ >= offer.playlist.end()};
}

/// Goes on past entries that have left the source's playlist unseen, or whose segments this edge
/// has missed, with the source's numbers. Returns false to wait for one that may still be on its
/// way.
bool EdgePlaylist::skip_missing(const Offer& offer, const EdgeFiles& files) {
  constexpr std::chrono::seconds kOvertakenFor{1};  // Chunks in two rings come in either order.
  const std::uint64_t number = offer.playlist.header.sequence + offer.first;
  if (number <= next_source_number_) return true;
  const EdgeFiles::File* const later = files.file(offer.needs[offer.first].front());
  if (offer.first > 0 && next_source_number_ >= offer.playlist.header.sequence &&
      later != nullptr && Clock::now() - later->arrived_at < kOvertakenFor) {
    return false;
  }
  drop_first(items_.size());
  header_.sequence += number - std::exchange(next_source_number_, number);
  const std::uint64_t before =
      std::max(source_discontinuities_, discontinuities_before(offer.playlist, offer.first));
  header_.discontinuity_sequence += before - std::exchange(source_discontinuities_, before);
  return true;
}

/// If one encoder feeds both sources, finds our place in the new one, which may be a little behind.
bool EdgePlaylist::follow_on(const Offer& offer, EdgeFiles& files) {
  constexpr std::size_t kMaxBehind = 2;
  for (std::size_t behind = 0; behind <= kMaxBehind && behind < items_.size(); ++behind) {
    const Item& ours = items_[items_.size() - 1 - behind];
    const std::size_t earliest = behind == 0 ? offer.first : offer.last - 1;
    for (std::size_t i = offer.last; i-- > earliest;) {
      if (offer.playlist.entries[i].range != ours.entry.range) continue;
      const auto likeness = files.compare(ours.segment, offer.needs[i].front());
      if (likeness == EdgeFiles::Likeness::kNone) continue;
      // If ours is gone and there is none after it yet, a repeat is better than no playlist.
      if (i + 1 == offer.last && !files.intact(ours.segment)) return false;
      owes_discontinuity_ = likeness != EdgeFiles::Likeness::kSameBytes;
      next_source_number_ = offer.playlist.header.sequence + i + 1 + behind;
      source_discontinuities_ = discontinuities_before(offer.playlist, i + 1);
      return true;
    }
  }
  return false;
}

void EdgePlaylist::switch_to(Offer& offer, EdgeFiles& files) {
  const PlaylistHeader& theirs = offer.playlist.header;
  const bool is_first = std::exchange(source_playlist_, offer.serial) == 0;
  window_ = items_.size();
  if (follow_on(offer, files)) return;

  while (!items_.empty() && items_.front().segment != 0 &&
         files.file(items_.front().segment) == nullptr) {
    drop_first(1);
  }
  std::size_t start = offer.first;
  if (is_first || header_.has_ended || theirs.type == PlaylistType::kVod) {
    drop_first(items_.size());
    header_.target_seconds = 0;
  } else {
    // What came while the old source was still going has been seen already, in its version.
    const auto was_covered = [&](std::size_t i) {
      const EdgeFiles::File* const file = files.file(offer.needs[i].front());
      return file == nullptr || file->arrived_at <= last_arrived_at_;
    };
    while (start + 1 < offer.last && was_covered(start)) ++start;
  }
  next_source_number_ = theirs.sequence + start;
  source_discontinuities_ = discontinuities_before(offer.playlist, start);
  if (items_.empty()) {
    header_.sequence = std::max(header_.sequence, next_source_number_);
    header_.discontinuity_sequence =
        std::max(header_.discontinuity_sequence, source_discontinuities_);
  }
  owes_discontinuity_ = !is_first;
}

void EdgePlaylist::append(Offer& offer, std::size_t index, EdgeFiles& files) {
  Item item{offer.playlist.entries[index], offer.needs[index].front(), offer.serial,
            next_source_number_++};
  auto need = offer.needs[index].begin();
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
