#include "streams/hls/channel.h"

#include <algorithm>

#include "streams/hls/names.h"
#include "streams/hls/playlist.h"

namespace rs::internal {

Result<Arrival> Arrival::read(const RsManager& manager, const RsChunk& chunk) {
  const Bytes whole(static_cast<const std::byte*>(chunk.data), chunk.size);
  Bytes last = whole.last(std::min(whole.size(), sizeof(Footer)));
  const auto footer = take<Footer>(last);
  Arrival arrival{chunk};
  if (footer && footer->magic == Footer::kMagic &&
      footer->index_bytes <= std::min(kMaxIndexBytes, whole.size() - sizeof(Footer))) {
    arrival.segment.size -= footer->index_bytes + sizeof(Footer);
    arrival.footer = *footer;
    arrival.index = Index::parse(
        std::string(rocketnet::text_of(whole.subspan(arrival.segment.size, footer->index_bytes))));
  }
  if (!manager.is_valid(chunk)) return fail(Errc::kNotFound, "the chunk was overwritten");
  if (!arrival.index) return fail(Errc::kProtocol, "it does not come from an ingest node");
  return arrival;
}

// Arrival

/// Two ingest nodes have the same name for a while when an encoder moves from one to the other. The
/// later to begin is served, unless it has fallen silent and the other has not.
bool Channel::yields_to(const Footer& other) const {
  const std::uint64_t silence_us =
      std::max(3 * std::uint64_t{footer_.target_seconds}, std::uint64_t{5}) * 1'000'000;
  if (other.born_us > footer_.born_us) return other.made_us + silence_us >= footer_.made_us;
  return other.made_us > footer_.made_us + silence_us;
}

void Channel::add(Arrival arrival) {
  const Footer& footer = arrival.footer;
  const std::lock_guard lock(mutex_);
  if (!index_ || footer.born_us != footer_.born_us) {
    if (index_ && !yields_to(footer)) return;
    rings_.clear();
    segments_.clear();
    footer_ = {};
  }
  rings_.insert(arrival.segment.stream);
  segments_[footer.serial] = std::make_shared<Segment>(arrival.segment);
  // While one ring takes over from another, their chunks may come in either order.
  if (footer.serial >= footer_.serial) {
    footer_ = footer;
    last_arrival_ = Clock::now();
    index_ = std::move(arrival.index);
    const std::uint64_t now_us = wall_clock_us();
    lag_seconds_ = static_cast<double>(now_us - std::min(now_us, footer.made_us)) / 1e6;
  }
  std::vector<Serial> listed;
  listed.reserve(index_->files().size());
  for (const IndexedFile& file : index_->files()) {
    if (file.kind == FileKind::kSegment) listed.push_back(file.serial);
  }
  std::ranges::sort(listed);
  std::erase_if(segments_,
                [&](const auto& held) { return !std::ranges::binary_search(listed, held.first); });
}

bool Channel::end_ring(RsId ring) {
  const std::lock_guard lock(mutex_);
  std::erase_if(segments_, [&](const auto& held) { return held.second->chunk.stream == ring; });
  rings_.erase(ring);
  return !rings_.empty();
}

// Serving

std::shared_ptr<Segment> Channel::intact(Serial serial) const {
  const auto found = segments_.find(serial);
  return found != segments_.end() && manager_.is_valid(found->second->chunk) ? found->second
                                                                             : nullptr;
}

/// The last unbroken run of its segments that is here.
std::optional<std::string> Channel::media_text(const IndexedFile& playlist) const {
  std::size_t last = playlist.needs.size();
  while (last > 0 && !intact(playlist.needs[last - 1])) --last;
  std::size_t first = last;
  while (first > 0 && intact(playlist.needs[first - 1])) --first;
  if (first == last) return std::nullopt;
  if (last - first == playlist.needs.size()) return std::string(playlist.body);
  auto parsed = parse_playlist(playlist.body, kMaxPlaylistEntries);
  if (!parsed || parsed->entries.size() != playlist.needs.size()) return std::nullopt;
  parsed->keep_only(first, last);
  return parsed->text();
}

std::optional<std::string> Channel::text_of(const IndexedFile& file) const {
  if (file.kind == FileKind::kMedia) return media_text(file);
  const auto is_playable = [this](Serial rendition) {
    const auto found = std::ranges::find(index_->files(), rendition, &IndexedFile::serial);
    return found != index_->files().end() && std::ranges::any_of(found->needs, [this](Serial need) {
             return intact(need) != nullptr;
           });
  };
  if (!std::ranges::all_of(file.needs, is_playable)) return std::nullopt;
  return std::string(file.body);
}

std::optional<Channel::File> Channel::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const IndexedFile* const file = index_ ? index_->find(name) : nullptr;
  if (file == nullptr) return std::nullopt;
  if (file->kind == FileKind::kSegment) {
    if (auto segment = intact(file->serial))
      return File{file->kind, file->serial, std::move(segment)};
  } else if (auto text = text_of(*file)) {
    return File{file->kind, file->serial, nullptr, std::move(*text)};
  }
  return std::nullopt;
}

// The audience

/// A player asks for the playlist again within a target duration or so.
void Channel::forget_viewers(Clock::time_point now) {
  if (now - viewers_counted_at_ < std::chrono::seconds(1)) return;
  viewers_counted_at_ = now;
  const std::chrono::seconds absence(
      std::max(3 * std::int64_t{footer_.target_seconds}, std::int64_t{5}));
  std::erase_if(viewers_, [&](const auto& viewer) { return now - viewer.second > absence; });
}

void Channel::note_viewer(std::size_t viewer) {
  constexpr std::size_t kMostCounted = 65536;
  const auto now = Clock::now();
  const std::lock_guard lock(mutex_);
  forget_viewers(now);
  if (viewers_.size() < kMostCounted) viewers_[viewer] = now;
}

Channel::Summary Channel::summary() {
  const std::lock_guard lock(mutex_);
  forget_viewers(Clock::now());
  Summary summary{
      {}, footer_.bits_per_second, lag_seconds_, viewers_.size(), footer_.has_ended != 0};
  if (!index_) return summary;
  const std::chrono::seconds overdue(3 * std::max<std::int64_t>(footer_.target_seconds, 1));
  summary.is_stalled = !summary.has_ended && Clock::now() - last_arrival_ > overdue;
  for (const FileKind kind : {FileKind::kMaster, FileKind::kMedia}) {
    for (const IndexedFile& file : index_->files()) {
      if (file.kind != kind || !split_path("/stream/" + std::string(file.name)) || !text_of(file))
        continue;
      summary.playlist = file.name;
      return summary;
    }
  }
  return summary;
}

}  // namespace rs::internal
