#include "streams/hls/ingest_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "streams/hls/m3u8.h"
#include "streams/hls/paths.h"

namespace rs::internal {
namespace {

constexpr std::size_t kMaxPlaylists = 64;
constexpr std::size_t kMaxMasterBytes = 64 * kKiB;

/// Refuses a relative URI that leads out of the stream, since no upload could supply that file.
Result<void> check_stays_inside(const Playlist& playlist, const PlaylistLocation& location) {
  const auto leaves = [&](const std::string& uri) {
    if (uri.find_first_of("/%") == std::string::npos && !uri.starts_with('.')) return false;
    const ResolvedUri reference = resolve(location, uri);
    return reference.files.empty() && !reference.is_foreign;
  };
  for (const PlaylistEntry& entry : playlist.entries) {
    if (leaves(entry.uri) || (entry.init && leaves(entry.init->uri))) {
      return fail(
          Errc::kInvalidArgument,
          "it names a file outside its stream; upload segments beside the playlist or below");
    }
  }
  return {};
}

}  // namespace

IngestStream::IngestStream(IngestContext& context, const std::string& name)
    : name_(name), options_(context.options), store_(context, name) {}

// The encoder's requests

void IngestStream::append(PartialUpload& upload, Bytes bytes) {
  store_.append(upload, bytes);
  const bool is_first = upload.offset + upload.bytes == bytes.size();
  const auto is_waiting = [](const auto& media) { return media.second.playlist.is_waiting(); };
  if (upload.awaited_end ? upload.offset + upload.bytes >= *upload.awaited_end
                         : is_first && std::ranges::any_of(media_, is_waiting)) {
    upload.awaited_end.reset();
    update_or_warn(Clock::now());
  }
}

Result<void> IngestStream::commit(PartialUpload& upload, PlaylistLocation location) {
  const std::string_view body = upload.body();
  const bool is_playlist =
      upload.offset == 0 && (has_playlist_name(upload.file) || looks_like_playlist(body));
  Result<void> taken;
  if (!is_playlist) {
    taken = store_.commit(upload);
  } else if (is_master_playlist(body)) {
    taken = accept_master(body, location);
  } else {
    taken = accept_media(body, std::move(location));
  }
  if (!taken) return taken;
  last_upload_ = Clock::now();
  has_changed_ |= std::exchange(is_withdrawn_, false);
  if (is_playlist) return update(last_upload_);
  // A segment usually precedes the playlist that names it, and then needs no new index.
  const auto is_waiting = [](const auto& media) { return media.second.playlist.is_waiting(); };
  if (has_changed_ || store_.needs_index() || std::ranges::any_of(media_, is_waiting)) {
    update_or_warn(last_upload_);
  }
  return {};
}

Result<void> IngestStream::make_room_for_playlist(const std::string& name) {
  const auto has_room = [&] {
    return media_.size() + masters_.size() < kMaxPlaylists || media_.contains(name) ||
           masters_.contains(name);
  };
  if (has_room()) return {};
  std::erase_if(media_, [](const auto& media) {
    return media.second.playlist.is_withdrawn() && !media.second.playlist.holds_segments();
  });
  if (has_room()) return {};
  return fail(Errc::kLimit, "a stream has at most 64 playlists; spread them over more streams");
}

Result<void> IngestStream::accept_media(std::string_view text, PlaylistLocation location) {
  auto playlist = parse_playlist(text);
  if (!playlist) return fail(playlist.error());
  if (auto inside = check_stays_inside(*playlist, location); !inside) return inside;
  if (auto room = make_room_for_playlist(location.file); !room) return room;
  has_changed_ |= masters_.erase(location.file) > 0;
  auto found = media_.find(location.file);
  if (found == media_.end()) {
    found =
        media_.emplace(location.file, MediaState{{store_.next_serial(), options_.segments}}).first;
  }
  found->second.playlist.accept(std::move(*playlist), std::string(text), std::move(location),
                                Clock::now());
  return {};
}

Result<void> IngestStream::accept_master(std::string_view text, const PlaylistLocation& location) {
  if (text.size() > kMaxMasterBytes) {
    return fail(Errc::kTooLarge, "a master playlist is limited to 64 KiB");
  }
  auto lines = parse_master(text);
  if (!lines) return fail(lines.error());
  if (auto room = make_room_for_playlist(location.file); !room) return room;
  has_changed_ |= media_.erase(location.file) > 0;
  MasterState& master = masters_[location.file];
  if (master.serial == 0) master.serial = store_.next_serial();
  master.lines = std::move(*lines);
  master.references.clear();
  for (MasterLine& line : master.lines) {
    line.tag = with_public_urls(location, line.tag);
    master.references.push_back(line.uri.empty() ? ResolvedUri() : resolve(location, line.uri));
  }
  return {};
}

Result<void> IngestStream::remove(std::string_view file) {
  const auto now = Clock::now();
  if (file.empty()) {
    media_.clear();
    masters_.clear();
    store_.clear();
    is_withdrawn_ = true;
  } else if (const auto media = media_.find(file); media != media_.end()) {
    media->second.playlist.withdraw(now);
    has_changed_ = true;
  } else if (const auto master = masters_.find(file); master != masters_.end()) {
    masters_.erase(master);
    has_changed_ = true;
  } else if (!store_.mark_deleted(file)) {
    return fail(Errc::kNotFound, "there is no such file; it may have aged out");
  }
  update_or_warn(now);
  return {};
}

std::optional<std::string> IngestStream::uploaded_playlist(std::string_view file) const {
  const auto found = media_.find(file);
  if (found == media_.end() || found->second.playlist.is_withdrawn()) return std::nullopt;
  return found->second.playlist.uploaded_text();
}

// Time

void IngestStream::tick() {
  const auto now = Clock::now();
  const bool is_silent =
      steady_since_us_ != 0 && now - advanced_at_ > stall_timeout(target_seconds());
  // An edge that joins later learns from this index how old the stream is.
  has_changed_ |= std::exchange(is_silent_, is_silent) != is_silent;
  if (!is_withdrawn_ && !store_.has_partial_uploads() &&
      now - last_upload_ > (has_ended() ? options_.keep_for : longest_pause())) {
    for (auto& [name, media] : media_) media.playlist.withdraw(now);
    is_withdrawn_ = has_changed_ = true;
  }
  update_or_warn(now);
  for (auto& [name, media] : media_) {
    const std::string warning = media.playlist.warning(store_, now);
    // It warns once for each episode, though the file that is missing may change.
    if (std::exchange(media.warning, warning).empty() && !warning.empty()) {
      log(LogLevel::kWarning, fmt::format("/{}/{} {}", name_, name, warning));
    }
  }
}

void IngestStream::release_if_withdrawn() {
  if (!is_withdrawn_) return;
  for (auto& [name, media] : media_) media.playlist.drop_hidden();
  update_or_warn(Clock::now());
}

IngestStream::Phase IngestStream::phase() const {
  if (store_.has_partial_uploads()) return Phase::kActive;
  if (store_.is_empty() && media_.empty() && masters_.empty()) return Phase::kOver;
  if (!is_withdrawn_) return Phase::kActive;
  if (store_.segment_store().has_rings()) return Phase::kWithdrawn;
  return has_ended() ? Phase::kOver : Phase::kDormant;
}

/// Whether a playlist is withdrawn while others are not, and so says nothing about the stream.
bool IngestStream::is_obsolete(const IngestPlaylist& playlist) const {
  const auto is_withdrawn = [](const auto& media) { return media.second.playlist.is_withdrawn(); };
  return playlist.is_withdrawn() && !std::ranges::all_of(media_, is_withdrawn);
}

std::uint64_t IngestStream::target_seconds() const {
  std::uint64_t target = 0;
  for (const auto& [name, media] : media_) {
    if (!is_obsolete(media.playlist)) target = std::max(target, media.playlist.target_seconds());
  }
  return target;
}

/// Returns how long a live encoder may send nothing.
Duration IngestStream::longest_pause() const {
  return std::max<Duration>(options_.keep_for, std::chrono::seconds(3 * target_seconds()));
}

/// Whether other playlists have advanced without this one. It is not judged by the clock, so that
/// an encoder that stalls as a whole loses nothing.
bool IngestStream::has_fallen_behind(const IngestPlaylist& playlist) const {
  return live_advanced_at_ - std::max(playlist.advanced_at(), steady_since_) >
         stall_timeout(target_seconds());
}

bool IngestStream::has_ended() const {
  bool has_any = false;
  for (const auto& [name, media] : media_) {
    if (is_obsolete(media.playlist) || has_fallen_behind(media.playlist)) continue;
    if (!media.playlist.has_ended()) return false;
    has_any = true;
  }
  return has_any;
}

double IngestStream::bits_per_second() const {
  double sum = 0;
  for (const auto& [name, media] : media_) {
    const IngestPlaylist& playlist = media.playlist;
    if (!is_silent_ && !playlist.has_ended() && playlist.is_offered() &&
        !has_fallen_behind(playlist)) {
      sum += playlist.bits_per_second();
    }
  }
  return sum;
}

std::size_t IngestStream::dormant_bytes() const {
  std::size_t bytes = store_.attachment_bytes() + masters_.size() * kMaxMasterBytes;
  for (const auto& [name, media] : media_)
    bytes += 2 * media.playlist.uploaded_text().size() + 4 * kKiB;
  return bytes;
}

// Deciding what is offered

void IngestStream::record_progress(const IngestPlaylist& playlist, Clock::time_point now) {
  if (steady_since_us_ == 0 || now - advanced_at_ > stall_timeout(target_seconds())) {
    steady_since_ = now;
    steady_since_us_ = wall_clock_us();
  }
  advanced_at_ = now;
  if (playlist.is_live()) live_advanced_at_ = now;
  is_silent_ = false;
}

void IngestStream::advance(Clock::time_point now) {
  std::size_t segments = 0;
  for (auto& [name, media] : media_) {
    const auto before = media.playlist.advanced_at();
    has_changed_ |= media.playlist.advance(store_, now);
    if (media.playlist.advanced_at() == before) continue;
    record_progress(media.playlist, now);
    last_upload_ = now;  // A growing file is never committed, so this counts as its upload.
  }
  const auto left_behind =
      std::max(live_advanced_at_, Clock::time_point() + longest_pause()) - longest_pause();
  for (auto& [name, media] : media_) {
    IngestPlaylist& playlist = media.playlist;
    if (!playlist.is_withdrawn() && std::max(playlist.advanced_at(), steady_since_) < left_behind) {
      playlist.withdraw(now);
      has_changed_ = true;
    }
    segments += playlist.expected_segments();
  }
  store_.expect_segments(std::max(segments, options_.segments));
  for (auto& [name, master] : masters_) update_master(name, master, now);
  store_.drop_unused(is_withdrawn_ ? Clock::time_point::max() : left_behind);
}

/// Rebuilds a master playlist. It waits a while for renditions to start, and omits dead ones.
void IngestStream::update_master(std::string_view name, MasterState& master,
                                 Clock::time_point now) {
  const bool awaits_renditions =
      steady_since_us_ == 0 || now - steady_since_ <= stall_timeout(target_seconds());
  MasterPlaylist lines = master.lines;
  bool must_wait = is_withdrawn_;
  master.renditions.clear();
  const std::vector<SharedUpload> had = std::exchange(master.attachments, {});
  for (std::size_t i = 0; i < lines.size(); ++i) {
    MasterLine& line = lines[i];
    const ResolvedUri& reference = master.references[i];
    line.uri = reference.public_uri;
    if (line.kind == MasterLine::Kind::kSession) {
      const std::string* const file = store_.locate(reference);
      SharedUpload attachment = file != nullptr ? store_.attachment(*file, std::nullopt) : nullptr;
      if (!attachment) continue;
      if (!reference.is_foreign || reference.is_inside) line.uri = relative_uri(name, *file);
      if (attachment->is_versioned && line.uri.find('?') == std::string::npos) {
        line.uri += fmt::format("?{}={:x}", kVersionArgument, attachment->serial);
      }
      master.attachments.push_back(std::move(attachment));
      continue;
    }
    const auto file = std::ranges::find_if(reference.files,
                                           [&](const auto& one) { return media_.contains(one); });
    if (file == reference.files.end() && (reference.is_foreign || reference.files.empty()))
      continue;
    const IngestPlaylist* const playlist =
        file == reference.files.end() ? nullptr : &media_.at(*file).playlist;
    line.is_omitted =
        playlist == nullptr || !playlist->is_offered() || has_fallen_behind(*playlist);
    // A rendition that was in the master a moment ago has been removed, and is not awaited.
    must_wait |= line.is_omitted && awaits_renditions && master.text.empty();
    if (line.is_omitted) continue;
    if (!reference.is_foreign) line.uri = relative_uri(name, *file);
    master.renditions.push_back(playlist->serial());
  }
  std::string text = must_wait ? "" : write_master(std::move(lines));
  has_changed_ |= text != master.text || had != master.attachments;
  master.text = std::move(text);
}

// Sending

std::string IngestStream::build_index() const {
  std::string index;
  store_.append_to(index);
  for (const auto& [name, media] : media_) media.playlist.append_to(index, name);
  for (const auto& [name, master] : masters_) {
    if (master.text.empty()) continue;
    append_file(index, {FileKind::kMaster, master.serial, name, master.text, master.renditions});
  }
  return index;
}

StreamState IngestStream::state(Clock::time_point now) const {
  double longest = 0;
  for (const auto& [name, media] : media_)
    longest = std::max(longest, media.playlist.longest_seconds());
  const auto idle = now - (steady_since_us_ != 0 ? advanced_at_ : now);
  return {.steady_since_us = steady_since_us_,
          .idle_us = static_cast<std::uint64_t>(idle / std::chrono::microseconds(1)),
          .bits_per_second = static_cast<std::uint64_t>(bits_per_second()),
          .longest_playlist_seconds = static_cast<std::uint32_t>(std::ceil(longest)),
          .target_seconds = static_cast<std::uint32_t>(target_seconds()),
          .has_ended = has_ended() ? 1U : 0U,
          .is_withdrawn = is_withdrawn_ ? 1U : 0U};
}

/// Brings the playlists up to date, and tells the edges if they would see a change.
Result<void> IngestStream::update(Clock::time_point now) {
  constexpr std::size_t kEvictedAtOnce = 256;
  advance(now);
  const bool releases = is_withdrawn_ && !store_.has_partial_uploads() && !store_.has_segments();
  if (is_withdrawn_ && !store_.segment_store().has_rings()) return {};
  if (!has_changed_ && !store_.needs_index() && !releases) return {};
  std::string index = build_index();
  while (index.size() > kMaxIndexBytes && store_.evict(kEvictedAtOnce)) {
    advance(now);
    index = build_index();
  }
  if (index.size() > kMaxIndexBytes) {
    return fail(Errc::kTooLarge, "the stream's playlists and init segments pass 4 MiB together");
  }
  auto sent = store_.send_index(releases ? "" : index, state(now));
  has_changed_ = !sent;
  if (releases) store_.release_rings();
  return sent;
}

/// Updates and logs a failure, for changes that have no upload to report it to.
void IngestStream::update_or_warn(Clock::time_point now) {
  const auto updated = update(now);
  if (!std::exchange(has_warned_, !updated) && !updated) {
    log(LogLevel::kWarning, updated.error().within("/" + name_).message());
  }
}

}  // namespace rs::internal
