#include "streams/hls/edge_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "streams/hls/paths.h"

namespace rs::internal {
namespace {

/// How long a lost source's playlists are still served, so that players wait for it.
constexpr std::chrono::seconds kOfferedAfterLoss{30};
constexpr std::size_t kMaxLostSources = 8;
constexpr std::size_t kMaxServedPlaylists = 256;

constexpr rocketnet::Literal kNotHere = "the file has not arrived yet, or has aged out";

double seconds_in(Duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

Result<ReceivedChunk> ReceivedChunk::read(const RsManager& manager, const RsChunk& chunk) {
  const Bytes whole(static_cast<const std::byte*>(chunk.data), chunk.size);
  Bytes last = whole.last(std::min(whole.size(), sizeof(ChunkFooter)));
  const auto footer = take<ChunkFooter>(last);
  ReceivedChunk received{chunk};
  if (footer && footer->magic == ChunkFooter::kMagic) {
    const std::string_view rest =
        rocketnet::text_of(whole.first(whole.size() - sizeof(ChunkFooter)));
    received.footer = *footer;
    if (footer->name_bytes == 0 && rest.size() <= kMaxIndexBytes) {
      received.index = StreamIndex::parse(std::string(rest));
    } else if (footer->name_bytes <= std::min(rest.size(), 3 * kMaxPathBytes)) {
      received.chunk.size = rest.size() - footer->name_bytes;
      received.name = rest.substr(received.chunk.size);
    }
  }
  if (!manager.is_valid(chunk)) return fail(Errc::kNotFound, "the chunk was overwritten");
  if (!received.index && received.name.empty()) {
    return fail(Errc::kProtocol, "it does not come from an ingest node");
  }
  return received;
}

// Sources

EdgeStream::OneTimeFiles EdgeStream::one_time_files(const Source& source) {
  OneTimeFiles kept = source.inherited;
  if (!source.index) return kept;
  for (const IndexedFile& file : source.index->files()) {
    if (file.kind == FileKind::kAttachment) kept.attachments[std::string(file.name)] = file.body;
    if (file.kind != FileKind::kMaster) continue;
    OneTimeFiles::Master& master = kept.masters[std::string(file.name)] = {std::string(file.body)};
    for (const Serial need : file.needs) {
      if (const IndexedFile* const rendition = source.index->find(need)) {
        master.renditions.emplace_back(rendition->name);
      }
    }
  }
  return kept;
}

EdgeStream::Source& EdgeStream::source_of(const ChunkFooter& footer, Clock::time_point now) {
  const auto [found, is_new] = sources_.try_emplace(footer.source);
  Source& source = found->second;
  if (!is_new) return source;
  const Source* predecessor = nullptr;
  for (const auto& [id, other] : sources_) {
    if (&other != &source && other.node == footer.node &&
        (predecessor == nullptr || other.advanced_at > predecessor->advanced_at)) {
      predecessor = &other;
    }
  }
  if (predecessor != nullptr && predecessor->state.has_ended == 0 &&
      predecessor->state.is_withdrawn == 0) {
    source.inherited = one_time_files(*predecessor);
  }
  source.node = footer.node;
  source.advanced_at = now;
  return source;
}

void EdgeStream::add(ReceivedChunk received) {
  constexpr std::uint64_t kYearUs = 365ULL * 86400 * 1'000'000;
  const ChunkFooter& footer = received.footer;
  const auto now = Clock::now();
  const std::uint64_t now_us = wall_clock_us();
  const std::lock_guard lock(mutex_);
  ++revision_;
  Source& source = source_of(footer, now);
  source.rings.insert(received.chunk.stream);
  source.lost_at.reset();
  // While one ring takes over from another, their chunks may come in either order.
  const bool is_newest = footer.serial > source.index_serial;
  if (is_newest)
    source.transit_seconds = static_cast<double>(now_us - std::min(now_us, footer.made_us)) / 1e6;
  if (!received.index) {
    files_.add_segment(footer.source, footer.serial, received.chunk, std::move(received.name), now);
    if (is_newest) return;
  } else if (footer.serial >= source.index_serial) {
    if (is_newest)
      source.advanced_at = now - std::chrono::microseconds(std::min(footer.state.idle_us, kYearUs));
    source.index = std::move(received.index);
    source.index_serial = footer.serial;
    source.state = footer.state;
    for (const IndexedFile& file : source.index->files()) {
      if (file.kind == FileKind::kAttachment) files_.add_attachment(footer.source, file, file.body);
      if (file.kind != FileKind::kMissingInit && file.kind != FileKind::kMissingKey) continue;
      const auto kept = source.inherited.attachments.find(file.name);
      if (kept != source.inherited.attachments.end())
        files_.add_attachment(footer.source, file, kept->second);
    }
  }
  if (source.index) files_.apply_index(footer.source, *source.index, source.index_serial);
}

bool EdgeStream::is_watched() const { return !playlists_.empty() || files_.has_bound_names(); }

void EdgeStream::end_ring(RsId ring) {
  const std::lock_guard lock(mutex_);
  ++revision_;
  for (auto& [id, source] : sources_) {
    if (source.rings.erase(ring) == 0) continue;
    const bool saves = is_watched() && (id == current_ || id == previous_);
    files_.end_ring(ring, saves);
    if (!source.rings.empty()) continue;
    source.lost_at = Clock::now();
    if (!saves) files_.drop_source(id);
  }
}

bool EdgeStream::tick(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  auto lost = static_cast<std::size_t>(std::ranges::count_if(
      sources_, [](const auto& entry) { return entry.second.lost_at.has_value(); }));
  for (auto entry = sources_.begin(); entry != sources_.end();) {
    const auto& [id, source] = *entry;
    const Duration absence = now - source.lost_at.value_or(now);
    // A segment may stay listed for one more playlist's length, and must be kept for another.
    const Duration files_stay =
        kOfferedAfterLoss + 3 * std::chrono::seconds(source.state.longest_playlist_seconds);
    const Duration remembered =
        source.state.has_ended != 0 || !source.index || source.state.steady_since_us == 0
            ? kNameMemoryAtLeast
            : kNameMemory;
    const bool is_surplus =
        source.lost_at && lost > kMaxLostSources && id != current_ && id != previous_;
    const bool has_files = source.state.is_withdrawn == 0 && absence <= files_stay && !is_surplus;
    if (source.lost_at && !has_files) files_.drop_source(id);
    const bool goes = is_surplus || (!has_files && absence > remembered);
    lost -= goes ? 1 : 0;
    entry = goes ? sources_.erase(entry) : std::next(entry);
  }
  if (now - names_expired_at_ > std::chrono::seconds(5)) {
    names_expired_at_ = now;
    files_.expire_names(now);
  }
  return !sources_.empty();
}

// The choice of source

/// Returns the source, or null unless its playlists may be served.
const EdgeStream::Source* EdgeStream::usable_source(std::uint64_t id, Clock::time_point now) const {
  const auto found = sources_.find(id);
  if (found == sources_.end()) return nullptr;
  const Source& source = found->second;
  const bool is_gone =
      source.lost_at && (!is_watched() || now - *source.lost_at > kOfferedAfterLoss);
  return is_gone || source.state.is_withdrawn != 0 ? nullptr : &source;
}

/// Whether any of a media playlist can be played here, or its viewers would be told why not.
bool EdgeStream::can_play(const Source& source, const IndexedFile* playlist) {
  if (playlist == nullptr || playlist->kind == FileKind::kMaster) return false;
  bool has_segment = playlist->kind == FileKind::kIncomplete;
  for (auto need = playlist->needs.rbegin(); need != playlist->needs.rend() && !has_segment;
       ++need) {
    const IndexedFile* const file = source.index->find(*need);
    if (file == nullptr) continue;
    if (file->kind == FileKind::kMissingInit && !files_.intact(*need)) return false;
    has_segment = file->kind == FileKind::kSegment && files_.intact(*need);
  }
  return has_segment || std::ranges::count(playlist->needs, 0) == std::ssize(playlist->needs);
}

bool EdgeStream::is_working(const Source& source, Clock::time_point now) {
  return !source.lost_at && source.index && source.state.has_ended == 0 &&
         now - source.advanced_at <= stall_timeout(source.state.target_seconds) &&
         std::ranges::any_of(source.index->playlists(), [&](const IndexedFile* playlist) {
           return can_play(source, playlist);
         });
}

/// Chooses the source to serve. Viewers stay with one that works. Otherwise it takes the one that
/// has worked longest, so that edges agree, or failing any, the one with the latest segment.
void EdgeStream::choose_source(Clock::time_point now) {
  if (sources_.size() == 1) {
    current_ = sources_.begin()->first;
    return;
  }
  const Source* const current = usable_source(current_, now);
  if (current != nullptr && is_watched() && is_working(*current, now)) return;
  const auto rank = [&](const Source& source) {
    const bool works = is_working(source, now);
    return std::tuple(works, works ? ~source.state.steady_since_us : 0,
                      !first_playlist(source).empty(), source.advanced_at);
  };
  std::uint64_t best = current != nullptr ? current_ : 0;
  for (const auto& [id, source] : sources_) {
    if (id == best || source.lost_at || usable_source(id, now) == nullptr) continue;
    if (best == 0 || rank(source) > rank(sources_.at(best))) best = id;
  }
  if (best != 0 && best != current_) previous_ = std::exchange(current_, best);
}

// Serving

std::optional<std::string_view> EdgeStream::master_text(const Source& source,
                                                        std::string_view name) {
  if (!source.index) return std::nullopt;
  const StreamIndex& index = *source.index;
  if (const IndexedFile* const own = index.find_playlist(name)) {
    const auto plays = [&](Serial rendition) { return can_play(source, index.find(rendition)); };
    const bool is_ready = own->kind == FileKind::kMaster && std::ranges::all_of(own->needs, plays);
    return is_ready ? std::optional(own->body) : std::nullopt;
  }
  const auto kept = source.inherited.masters.find(name);
  const auto plays = [&](const std::string& rendition) {
    return can_play(source, index.find_playlist(rendition));
  };
  if (kept == source.inherited.masters.end() ||
      !std::ranges::all_of(kept->second.renditions, plays)) {
    return std::nullopt;
  }
  return kept->second.text;
}

std::string EdgeStream::first_playlist(const Source& source) {
  if (!source.index) return {};
  for (const IndexedFile* playlist : source.index->playlists()) {
    if (master_text(source, playlist->name)) return std::string(playlist->name);
  }
  for (const auto& [name, master] : source.inherited.masters) {
    if (master_text(source, name)) return name;
  }
  for (const IndexedFile* playlist : source.index->playlists()) {
    if (can_play(source, playlist)) return std::string(playlist->name);
  }
  return {};
}

Result<EdgeStream::File> EdgeStream::find_playlist(const Source& source, std::string_view name) {
  if (const auto text = master_text(source, name)) {
    return File{.text = std::make_shared<const std::string>(*text),
                .version = std::hash<std::string_view>()(*text)};
  }
  const IndexedFile* const offered = source.index ? source.index->find_playlist(name) : nullptr;
  if (!can_play(source, offered)) return fail(Errc::kNotFound, kNotHere);
  if (offered->kind == FileKind::kIncomplete) {
    return fail(Errc::kLost,
                "the playlist " + rocketnet::internal::printable(offered->body.substr(0, kKiB)));
  }
  auto playlist = playlists_.find(name);
  if (playlist == playlists_.end()) {
    if (playlists_.size() >= kMaxServedPlaylists) {
      std::erase_if(playlists_, [&](const auto& old) { return !names_playlist(old.first); });
    }
    playlist = playlists_.emplace(name, EdgePlaylist()).first;
  }
  EdgePlaylist::RenderedText served =
      playlist->second.serve(*offered, *source.index, revision_, files_);
  if (served.is_incomplete) {
    return fail(Errc::kLost,
                "the playlist is finished, but this edge lacks some of its segments; try again, or "
                "raise the edge's memory-budget");
  }
  if (!served.text) return fail(Errc::kNotFound, kNotHere);
  return File{.text = std::move(served.text), .version = served.hash, .is_media_playlist = true};
}

bool EdgeStream::names_playlist(std::string_view name) const {
  return std::ranges::any_of(sources_, [&](const auto& entry) {
    const Source& source = entry.second;
    return (source.index && source.index->find_playlist(name) != nullptr) ||
           source.inherited.masters.contains(name);
  });
}

Result<EdgeStream::File> EdgeStream::find(std::string_view name, std::string_view version) {
  const std::lock_guard lock(mutex_);
  if (names_playlist(name)) {
    const auto now = Clock::now();
    choose_source(now);
    const Source* const current = usable_source(current_, now);
    auto file =
        current != nullptr ? find_playlist(*current, name) : fail(Errc::kNotFound, kNotHere);
    if (file || file.error().code() != Errc::kNotFound) return file;
    // The previous source stands in while renditions start; briefly, lest a removed one return.
    const Source* const previous = usable_source(previous_, now);
    const bool may_stand_in =
        previous != nullptr && is_watched() &&
        now - previous->advanced_at <= 2 * stall_timeout(previous->state.target_seconds);
    return may_stand_in ? find_playlist(*previous, name) : file;
  }
  std::optional<EdgeFiles::FoundFile> found;
  if (Serial serial = 0; version.empty()) {
    if (!is_watched() || !sources_.contains(current_)) choose_source(Clock::now());
    found = files_.find_plain(name, current_);
  } else if (std::from_chars(version.data(), version.data() + version.size(), serial, 16).ptr ==
             version.data() + version.size()) {
    found = files_.find(name, serial);
  }
  if (!found) return fail(Errc::kNotFound, kNotHere);
  return File{std::move(found->segment), nullptr, found->serial, found->is_bound};
}

// Reporting

/// Forgets silent viewers. A player asks for the playlist again within about a target duration.
void EdgeStream::forget_viewers(Clock::time_point now) {
  if (now - viewers_counted_at_ < std::chrono::seconds(1)) return;
  viewers_counted_at_ = now;
  const auto current = sources_.find(current_);
  const std::int64_t target = current == sources_.end() ? 0 : current->second.state.target_seconds;
  const std::chrono::seconds absence(std::max<std::int64_t>(3 * target, 5));
  std::erase_if(viewers_, [&](const auto& viewer) { return now - viewer.second > absence; });
}

void EdgeStream::record_viewer(std::size_t viewer) {
  constexpr std::size_t kMaxCounted = 65536;
  const auto now = Clock::now();
  const std::lock_guard lock(mutex_);
  forget_viewers(now);
  if (viewers_.size() < kMaxCounted) viewers_[viewer] = now;
}

EdgeStream::Summary EdgeStream::summary() {
  const auto now = Clock::now();
  const std::lock_guard lock(mutex_);
  forget_viewers(now);
  choose_source(now);
  const Source* const source = usable_source(current_, now);
  Summary summary{.viewers = viewers_.size(), .is_offered = source != nullptr};
  summary.is_held = !files_.is_empty() || std::ranges::any_of(sources_, [](const auto& entry) {
    return !entry.second.lost_at;
  });
  const auto last = sources_.find(current_);
  if (last == sources_.end()) return summary;
  const StreamState& state = last->second.state;
  const Duration idle = now - last->second.advanced_at;
  const bool is_due = state.has_ended == 0 && state.steady_since_us != 0;
  summary.has_ended = state.has_ended != 0;
  summary.is_stalled =
      is_due && (last->second.lost_at || idle > stall_timeout(state.target_seconds));
  summary.bits_per_second = summary.is_stalled ? 0 : state.bits_per_second;
  summary.lag_seconds =
      std::max(last->second.transit_seconds, is_due ? seconds_in(idle) - state.target_seconds : 0);
  if (source != nullptr) summary.playlist = first_playlist(*source);
  return summary;
}

}  // namespace rs::internal
